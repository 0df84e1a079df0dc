"""Continuing a run on a new location or client, and the simulated house to try it in."""

import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
from support import blobs, command, model_bytes, run, weights, write_npz

import covey
from covey import CoveyError
from covey.cli.options import by_field

ONE_CORE = {"fleet.workers": 1}
OLD_NODES = ["tv", "table", "kitchen"]


def adapt(earlier, **options):
    options["set"] = ONE_CORE | options.get("set", {})
    return covey.adapt(
        earlier, **{"rounds": 2, "scratch": False, "out": mkdtemp(dir=".")} | options
    )


def held(result, split):
    found = result.facts.holdings.items()
    return {k: (it.recordings or it.samples)[split] for k, it in found if split in it.samples}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def earlier():
    """Three clients of 60 rows, with `c2` held out."""
    settings = {"split": {"holdout": {"client": "c2"}}, "training": {"lr": 0.1}}
    return run(
        settings | {"scaling": {"inputs": "standard"}}, data=write_npz("old", blobs([60] * 3))
    )


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    """The experiment file of a simulated house, and a run from before the node `ap` came."""
    folder = tmp_path_factory.mktemp("house")
    file = covey.simulate("house", folder / "house", trials=1)
    settings = {"rounds": 1, "data.only": {"tx": OLD_NODES, "rx": OLD_NODES}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COVEY_CACHE", str(folder / "cache"))
        yield file, covey.run(file, set=ONE_CORE | settings, out=folder / "run"), folder / "cache"


def test_it_continues_on_what_was_held_out_and_leaves_the_run_alone(earlier):
    before = files(earlier.path)
    result = adapt(earlier, fraction=0.2, scratch=True)
    figures = result.summary["adaptation"]
    assert files(earlier.path) == before
    assert result.facts.problem == earlier.facts.problem
    assert held(result, "test") == {"c2": 48}
    assert result.facts.holdings["c2"].label_counts["test"] == [16, 16, 16]
    assert figures["trained_on"] == {"new": 12, "old": 108}
    assert figures["old_splits"] == {"validation": 12, "test": 0}
    assert figures["new_data"]["after"]["accuracy"] == result.metrics["accuracy"]
    assert figures["cost"]["adapted"]["samples"] == 2 * (108 + 9 * 12)
    assert figures["cost"]["scratch"]["metrics"] == covey.Result(result.path / "scratch").metrics
    assert len(covey.predict(result, "old/c2.npz")) == 60
    covey.report(result.path)
    assert "From scratch" in result.report.read_text("utf-8")


def test_it_starts_from_the_run_s_weights(earlier):
    result = adapt(earlier, set={"training.lr": 0})
    torch.testing.assert_close(weights(result), weights(earlier))
    for scored in (result.summary["adaptation"][key] for key in ("new_data", "old_data")):
        assert scored["before"] == scored["after"]
    assert (
        scored["before"]["accuracy"]
        == earlier.summary["scores"]["validation"]["pooled"]["accuracy"]
    )


def test_replay_keeps_what_training_alone_forgets():
    clients = blobs([150] * 3)
    x, y = clients["c2"]
    clients["c2"] = x + 3, (y + 1) % 3
    settings = {"split": {"holdout": {"client": "c2"}}, "training": {"lr": 0.1, "epochs": 3}}
    first = run(
        settings | {"rounds": 5, "model": {"name": "dense", "hidden": [50], "dropout": 0}},
        data=clients,
    )
    alone, both = (
        adapt(first, old_data=clients, scheme=scheme, rounds=15).summary["adaptation"]
        for scheme in ("alone", "both")
    )
    assert alone["new_data"]["before"]["accuracy"] < 0.2
    assert alone["new_data"]["after"]["accuracy"] > 0.9
    assert alone["old_data"]["after"]["accuracy"] + 0.2 < both["old_data"]["after"]["accuracy"]


def test_an_adapted_run_is_adapted_again_on_new_files(earlier):
    second = adapt(earlier)
    shutil.rmtree(earlier.path)
    write_npz("new", {"<b>late": blobs([30], seed=1)["c0"]})
    shutil.copy("old/c0.npz", "new/renamed.npz")
    third = adapt(second, data="new")
    assert held(third, "train").keys() == {"c0", "c1", "c2", "<b>late"}
    assert held(third, "test") == {"<b>late": 15}
    assert third.summary["adaptation"]["old_splits"] == {"validation": 12, "test": 30}
    assert "<b>late" not in third.report.read_text("utf-8")

    more = adapt(third, data="old", new={"client": "c2"})
    assert held(more, "test") == {"c2": 15}
    assert more.summary["adaptation"]["old_splits"] == {"validation": 12, "test": 15}


def test_a_target_is_judged_on_a_part_of_the_fraction(earlier):
    result = adapt(earlier, fraction=0.4, target=0.3, rounds=20)
    assert result.summary["status"] == "target"
    assert (held(result, "validation"), held(result, "test")) == ({"c2": 6}, {"c2": 36})


def test_resuming_gives_the_same_model(earlier):
    adapt(earlier, out="cut", rounds=3, on_round=lambda now: True)
    resumed = adapt(earlier, out="cut", rounds=3, resume=True)
    assert model_bytes(resumed) == model_bytes(adapt(earlier, rounds=3))
    with pytest.raises(CoveyError, match="Cannot resume"):
        adapt(earlier, out="cut", rounds=3, resume=True, fraction=0.3)


def test_old_data_that_moved_or_changed(earlier):
    Path("old").rename("moved")
    write_npz("new", {"late": blobs([30], seed=1)["c0"]})
    with pytest.raises(CoveyError, match="--old-data"):
        adapt(earlier, data="new")
    assert "out of reach" in adapt(earlier, data="new", scheme="alone").report.read_text("utf-8")
    assert adapt(earlier, old_data="moved").summary["adaptation"]["old_data"]["count"] == 12
    write_npz("moved", blobs([61]))
    with pytest.raises(CoveyError, match="old data of c0 has changed"):
        adapt(earlier, old_data="moved")


def test_regression_with_nothing_set_aside():
    old, new = ({k: (x, x[:, 0]) for k, (x, _) in blobs(seed=seed).items()} for seed in (0, 1))
    result = adapt(run(data=old), data={"late": new["c0"]}, old_data=old)
    after = result.summary["adaptation"]["new_data"]["after"]
    assert after["mae"] == pytest.approx(result.metrics["mae"], rel=1e-5)
    assert "trained on all its data" in result.report.read_text("utf-8")
    again = adapt(result, data={"later": new["c1"]}, old_data=old | {"late": new["c0"]})
    assert again.summary["adaptation"]["old_data"]["before"] == after


def test_a_chosen_threshold_is_kept():
    clients = blobs([100] * 3, classes=2)
    settings = {"split": {"holdout": {"client": "c2"}}, "evaluation": {"threshold": "f-beta"}}
    first = run(settings, data=clients)
    result = adapt(first, old_data=clients, scratch=True)
    assert result.summary["threshold"] == first.summary["threshold"]
    assert result.summary["adaptation"]["new_data"]["after"]["recall"] == result.metrics["recall"]


def test_refusals(earlier):
    for options, message in [
        ({"new": {"client": "c0"}}, "Nothing there is new"),
        ({"new": {"client": "c9"}}, "no data has client = 'c9'"),
        ({"new": {"room": "attic"}}, "no field 'room'"),
        ({"scheme": "federated"}, "hold none of the new data"),
        ({"scheme": "receiver"}, "needs {tx} and {rx}"),
        ({"scheme": "bth"}, "Did you mean 'both'"),
        ({"scheme": "alone", "replay": 0.5}, "no effect"),
        ({"fraction": 0}, "above 0"),
        ({"fraction": 1e-6}, "nothing to train on"),
        ({"set": {"scaling.inputs": "minmax"}}, "keeps the run's own"),
        ({"set": {"privacy": {"epsilon": 1}}}, "keeps the run's own"),
        ({"out": earlier.path, "resume": True}, "never changed"),
        ({"data": {"late": (np.eye(6, dtype="f"), np.full(6, 7))}}, "no output for the class 7"),
    ]:
        with pytest.raises(CoveyError, match=message):
            adapt(earlier, **{"out": "refused"} | options)
        assert not Path("refused").exists()


def test_a_private_run_is_refused():
    privacy = {"noise_multiplier": 1.0, "classes": [0, 1, 2]}
    with pytest.raises(CoveyError, match="it is private"):
        adapt(run({"privacy": privacy}, data=blobs()), data=blobs(seed=1))


@pytest.mark.parametrize(
    ("scheme", "testers", "links"),
    [("receiver", ["ap"], 3), ("transmitter", OLD_NODES, 3), ("complete", ["ap", *OLD_NODES], 6)],
)
def test_the_schemes_of_a_new_node(house, monkeypatch, scheme, testers, links):
    _, first, cache = house
    monkeypatch.setenv("COVEY_CACHE", str(cache))
    result = adapt(first, new={"node": "ap"}, scheme=scheme, rounds=1)
    assert held(result, "test").keys() == held(result, "train").keys() == set(testers)
    new = result.summary["adaptation"]["trained_on"]["new"]
    assert new + sum(held(result, "test").values()) == links * 3 * 4
    assert result.summary["adaptation"]["old_data"]["per_client"].keys() == set(OLD_NODES)
    assert "simulated" in result.report.read_text("utf-8")
    if scheme == "transmitter":  # one transmission is on the same side for all its receivers
        assert len({str(it.label_counts["test"]) for it in result.facts.holdings.values()}) == 1


def test_the_simulated_scenes(house):
    assert len(list(house[0].parent.glob("captures/*/*/*.dat"))) == 12 * 3 * 4
    assert "simulated" in command("simulate", "pilot", "--trials", 1, "--out", "pilot").stdout
    assert len(list(Path("pilot/captures").iterdir())) == 8
    found = covey.inspect("pilot/experiment.toml", set=ONE_CORE)
    assert (found.findings.files, found.findings.skipped) == (40, {})
    with pytest.raises(CoveyError, match="not empty"):
        covey.simulate("house", "pilot")


def test_the_command(earlier):
    options = ["--new", "client=c2", "--rounds", 1, "--set", "fleet.workers=1", "--out", "next"]
    done = command("adapt", earlier.path, *options)
    assert "that neither run trained on (the earlier validation data)" in done.stdout
    assert "scratch" in json.loads(Path("next/summary.json").read_text())["adaptation"]["cost"]
    with pytest.raises(CoveyError, match="write FIELD=VALUE"):
        by_field("--new", ["c2"], "room=attic")


def test_a_client_joins_in_the_middle_of_a_run():
    clients, seen = blobs(), []
    settings = {"rounds": 3, "scaling": {"inputs": "standard"}}
    joining = settings | {"fleet": {"workers": 1, "joins": {"c2": 3}}}

    def keep(now):
        seen.append({name: tensor.clone() for name, tensor in now.weights.items()})

    result = run(joining, data=clients, on_round=keep)
    run(settings, data={name: clients[name] for name in ("c0", "c1")}, on_round=keep)
    assert [record["clients"] for record in result.rounds] == [2, 2, 3]
    torch.testing.assert_close(seen[1], seen[4])
    assert not any(torch.equal(seen[2][name], seen[5][name]) for name in seen[2])


def test_a_wearable_data_set_is_adapted_to_a_new_person():
    Path("data").mkdir()
    for person in range(1, 4):
        for label in (1, 4):
            rows = np.random.default_rng([person, label]).normal(label, 1, (300, 24))
            rows[:, -1] = label
            with Path(f"data/mHealth_subject{person}.log").open("a") as file:
                np.savetxt(file, rows, "%.3f")
    settings = {"data": {"format": "mhealth"}, "signal": {"features": "statistics"}}
    earlier = run(settings | {"split": {"holdout": {"person": "3"}, "validation": 0}}, data="data")
    assert held(adapt(earlier, fraction=1), "train") == {"1": 1, "2": 1, "3": 1}


def test_what_is_new_may_be_named_in_any_letter_case(earlier):
    assert held(adapt(earlier, new={"client": "C2"}, fraction=0.2), "test") == {"c2": 48}
