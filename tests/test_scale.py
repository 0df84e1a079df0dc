"""Many clients: state that waits on disk, and scores over a sample."""

import pickle
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import mlp

import covey
from covey.clients import shelf
from covey.clients.shelf import Shelf
from covey.data import loading
from covey.data.samples import Samples
from covey.federation import round as rounds
from covey.federation import server
from covey.federation.loop import Checkpoint
from covey.federation.states import pack
from covey.fleets import moving
from covey.models.state import Model
from covey.runs.checkpoints import Checkpoints
from covey.strategies.scaffold import ControlVariates
from covey.updates.updates import Updates


def linear():
    return nn.Linear(6, 3)


def test_the_checkpoints_hold_each_latest_state_and_little_else():
    random, expected = np.random.default_rng(0), {}
    checkpoints, model = Checkpoints(Path("c")), Model({}, {})
    checkpoints.save(Checkpoint(0, model, {}), {}, {})
    for number in range(1, 81):
        drawn = random.choice(200, 20, replace=False).tolist()
        changed = {f"c{it}": [number, it] for it in drawn}
        expected |= changed
        packed = {name: pack({"v": torch.tensor(it)}) for name, it in changed.items()}
        checkpoints.save(Checkpoint(number, model, {}), packed, {})
        if number % 20 == 0:
            _, states, _ = (checkpoints := Checkpoints(Path("c"))).load()
            assert {name: own["v"].tolist() for name, own in states.items()} == expected
    # A quarter of a file is left after 13 rounds. Its last state would stay for about 35.
    assert len(list(Path("c").iterdir())) < 20


def test_a_checkpoint_that_is_lost_mid_run_is_named():
    def lose(_):
        Path("r/checkpoints/round-00000001.bin").unlink()

    with pytest.raises(covey.CoveyError, match=r"00001\.bin is missing"):
        run({"strategy": {"name": "scaffold"}}, data=blobs(), model=linear, out="r", on_round=lose)


def test_a_checkpoint_that_was_tidied_away_is_missed_only_if_it_still_counts():
    checkpoints, state = Checkpoints(Path("saved")), pack({"c": torch.ones(1)})
    for number, names in enumerate(["", "ab", "a", "c"]):
        checkpoints.save(Checkpoint(number, Model({}, {}), {}), dict.fromkeys(names, state), {})
    Path("saved/round-00000002.bin").rename("aside")  # round 1 still has an older state of `a`
    with pytest.raises(covey.CoveyError, match=r"round-00000002\.bin is missing"):
        Checkpoints(Path("saved")).load()
    Path("aside").rename("saved/round-00000002.bin")
    checkpoints.save(Checkpoint(4, Model({}, {}), {}), {"a": state}, {})
    assert not Path("saved/round-00000002.bin").exists()
    assert set(Checkpoints(Path("saved")).load()[1]) == set("abc")


def test_a_run_that_draws_few_resumes_to_the_same_bits():
    settings = {"rounds": 16, "strategy": {"name": "scaffold", "fraction": 0.2}}
    settings |= {"model": {"local": ["bias"]}, "availability": {"online": 0.7}}
    given = {"data": blobs((6,) * 30), "model": linear}
    whole = run(settings, **given)
    run(settings | {"rounds": 11}, out="r", **given)
    resumed = run(settings, out="r", resume=True, **given)
    assert model_bytes(resumed) == model_bytes(whole)
    assert resumed.summary["scores"] == whole.summary["scores"]


def test_a_sample_validates_and_everyone_tests(monkeypatch):
    monkeypatch.setattr(server, "_AT_ONCE", 7)
    monkeypatch.setattr(rounds, "_SCORED_APART", 1)
    sizes = [*range(3, 22), 300]
    held = {"validation": blobs(sizes, seed=1), "test": blobs(sizes, seed=2)}
    result = run({"evaluation": {"clients": 8}}, data=blobs(sizes), model=linear, **held)

    def scores(split, names):
        x, y = map(torch.cat, zip(*(held[split][name] for name in names), strict=True))
        output = result.model(x).detach()
        accuracy = (output.argmax(1) == y).double().mean().item()
        return pytest.approx([accuracy, nn.functional.cross_entropy(output, y).item()], rel=1e-5)

    validation, test = (result.summary["scores"][split] for split in held)
    sample, last = list(validation["per_client"]), result.rounds[-1]
    assert len(sample) == last["validation_clients"] == 8
    assert list(test["per_client"]) == sample
    assert validation["clients"] == {"pooled": 8, "all": 20}
    assert test["clients"] == {"pooled": 20, "all": 20}
    for found in (last["validation"], validation["pooled"]):
        assert [found["accuracy"], found["loss"]] == scores("validation", sample)
    assert [result.metrics["accuracy"], result.metrics["loss"]] == scores("test", held["test"])
    assert "a sample of 8 of the 20 clients" in result.report.read_text()


DEALT = {"partition": {"kind": "dirichlet", "clients": 30, "min_size": 2}}


@pytest.mark.parametrize(
    ("workers", "cut"), [(1, {}), (2, {}), (2, DEALT), (1, {"split": {"kind": "random"}})]
)
def test_data_that_waits_on_disk_gives_the_same_run(workers, cut, monkeypatch):
    settings = {"strategy": {"name": "scaffold", "fraction": 0.2}, "fleet": {"workers": workers}}
    settings |= {"split": {"kind": "time"}, "scaling": {"inputs": "standard"}} | cut
    settings["attack"] = {"kind": "label-flip", "fraction": 0.3}
    given = {"data": blobs(range(10, 40)), "model": linear}
    held, stock, stocked = run(settings, **given), Shelf.stock, []
    monkeypatch.setattr(Shelf, "stock", lambda it, part: stocked.extend(part) or stock(it, part))
    for module in (loading, moving):
        monkeypatch.setattr(module, "CROWD", 30)
    monkeypatch.setattr(moving, "_BYTES_A_PART", 4000)
    shelved = run(settings, **given)
    assert len(stocked) == 30 // workers
    assert model_bytes(shelved) == model_bytes(held)
    assert (shelved.summary["scores"], shelved.facts) == (held.summary["scores"], held.facts)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_crowds_partition_copies_no_samples():
    x, y = np.ones((20_000, 500), np.float32), np.zeros(20_000, int)
    settings = covey.load({"partition": {"kind": "iid", "clients": 5000}})
    tracemalloc.start()
    clients = loading.load_clients(settings, {"train": (x, y)}, 1).clients
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    sent = pickle.dumps(clients["client-7"])  # as to a Ray actor
    assert len(sent) < 10_000
    assert pickle.loads(sent)["train"].x["x"].shape == (4, 500)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.float16).reshape(3, 4),
        np.arange(12.0).reshape(4, 3).T,
        np.arange(24).reshape(6, 4)[::2, 1:],
        np.array(["a", "fall", "é"]),
        np.ones(3, [("time", "f8"), ("actual", "f8")]),
        np.broadcast_to(np.arange(9000.0), (3, 9000)),
    ],
)
def test_arrays_come_off_the_shelf_as_they_were(array):
    data = Shelf().stock({"a": shelf.pack({"test": Samples({"x": array}, array)})})["a"]
    assert (list(data), data["test"].recording) == (["test"], None)
    for found in (data["test"].x["x"], data["test"].y):
        np.testing.assert_array_equal(found, array, strict=True)
        assert (found.flags.writeable, found.flags.fnc) == (True, array.flags.fnc)


def test_a_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "r+b"))
    with pytest.raises(OSError, match="No space") as caught:
        Shelf().stock({"a": {"train": (1, b"rows")}})
    assert caught.value.filename == tempfile.gettempdir()


@pytest.mark.parametrize(
    "own",
    [{"personalisation": {"method": "head", "compare": False}}, {"model": {"local": ["*bias"]}}],
)
def test_clients_that_never_trained_are_not_scored_with_a_random_head(own):
    settings = own | {"strategy": {"fraction": 0.25}}
    result = run(settings, data=blobs((9,) * 8), test=blobs((5,) * 8, seed=1), model=mlp)
    trained = {name for record in result.rounds for name in record["took_part"]}
    test = result.summary["scores"]["test"]
    assert (set(test["per_client"]), test["count"]) == (trained, 5 * len(trained))
    assert f"{8 - len(trained)} of the clients never trained" in result.summary["notices"][0]


def test_scaffold_averages_over_those_who_have_joined():
    """Until the second joins, `c` is the first one's own control, so the two cancel."""
    settings, data = {"rounds": 3, "fleet": {"workers": 1, "joins": {"c1": 4}}}, blobs((20, 40))
    plain, corrected = (
        weights(run(settings | {"strategy": {"name": name}}, data=data, model=linear))
        for name in ("fedavg", "scaffold")
    )
    torch.testing.assert_close(corrected, plain)
    # One sample has c_i = 2, and three newcomers get c_i = -1.
    state = {"w": torch.tensor(2.0), "all samples": torch.tensor(1)}
    updates = Updates(["new"], [3], extra={"w": torch.tensor([-1.0])})
    assert ControlVariates().advance(state, updates, 4)["w"] == (2 - 3) / 4
