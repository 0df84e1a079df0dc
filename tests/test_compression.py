"""Compression in both directions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import batch_norm, mlp

import covey
from covey.clients.host import Host
from covey.experiment.compression_settings import Compression
from covey.fleets.local import LocalFleet
from covey.updates.codec import Codec, rounded
from covey.updates.downlink import Downlink, PublicCopy

TRAINING = {"batch_size": 8, "lr": 0.05, "momentum": 0.5}


def through(codec, tensor):
    return codec.decode(codec.encode({"w": tensor}), {"w": tensor.shape[1:]})["w"]


def wide():
    return nn.Sequential(
        nn.Linear(6, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 3)
    )


def test_by_hand():
    values = torch.tensor([[4.0, -3, 1, 0.5, -1.9]])
    assert through(Codec(2), values).tolist() == [[3.5, -3.5, 0, 0, 0]]
    assert through(Codec(32, keep=0.6), values)[0].tolist() == pytest.approx([4, -3, 0, 0, -1.9])
    # Sevenths of 4 are 7, -5, 2, 1, -3; the least-squares step is 51.2 / 88.
    expected = np.array([7, -5, 2, 1, -3]) * 51.2 / 88
    np.testing.assert_allclose(through(Codec(4), values)[0], expected, rtol=1e-6)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([2, 4, 8, 16, 32]),
    st.sampled_from([1, 0.5, 0.01]),
    st.sampled_from([(), (1,), (255,), (3, 171)]),
    st.sampled_from([0, 1e-20, 1, 1e30]),
)
def test_the_error_is_always_shorter_than_the_values(bits, keep, shape, scale):
    tensor = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)) * scale
    decoded = through(Codec(bits, keep), tensor)
    share = min(0.999, 4 / 2**bits + 1e-6) if keep == 1 else 0.9999
    assert (decoded - tensor).double().norm() <= share * tensor.double().norm()
    if keep == 1 and bits < 32:
        assert torch.equal(decoded, rounded(tensor, bits))


@pytest.mark.parametrize(("preset", "least"), [("int8", 3.2), ("max", 10)])
def test_presets_save_bytes_both_ways_and_still_learn(preset, least):
    given = {"data": blobs((40,) * 4), "test": blobs(seed=1), "model": wide}
    settings = {"rounds": 30, "training": TRAINING}
    plain, small = (
        run(settings, **given),
        run(settings | {"compression": {"preset": preset}}, **given),
    )
    for key in ("bytes_up", "bytes_down"):
        assert plain.summary[key] > least * small.summary[key]
    assert small.metrics["loss"] < 1.5 * plain.metrics["loss"] + 0.01


def test_error_feedback_by_hand():
    # The loss is (w·x - y)² on unit inputs, so a step moves each weight by 0.1·(y - w): 0.3, 0.2.
    # Only the larger is sent. Then 0.27 and 0.2 + 0.2; then 0.27 + 0.27 and 0.16.
    def path(feedback):
        seen, compression = [], {"keep": 0.5, "error_feedback": feedback}
        run(
            {"rounds": 3, "training": {"lr": 0.1}, "compression": compression},
            data=[(torch.eye(2), torch.tensor([3.0, 2]))],
            model=nn.Linear(2, 1, bias=False),
            weights={"weight": torch.zeros(1, 2)},
            on_round=lambda now: seen.append(now.weights["weight"][0].tolist()),
        )
        return seen

    np.testing.assert_allclose(path(True), [[0.3, 0], [0.3, 0.4], [0.84, 0.4]], rtol=1e-6)
    np.testing.assert_allclose(path(False), [[0.3, 0], [0.57, 0], [0.813, 0]], rtol=1e-6)


@pytest.mark.parametrize("send", ["changes", "weights"])
def test_a_client_that_missed_exchanges_catches_up_to_the_same_bits(send):
    settings, random = Compression(bits=8, send=send), np.random.default_rng(0)
    copies = {name: PublicCopy(settings) for name in "abc"}
    places = {"a": 0, "b": 1, "c": 2}
    link, true, ways = Downlink(settings, places, {}), torch.zeros(500), set()
    for number in range(60):
        true = torch.cat([true, torch.ones(int(number == 30))]) + torch.randn(
            len(true) + (number == 30)
        )
        link = Downlink(settings, places, link.state())
        link.publish({"w": true})
        for name, chance in zip(copies, (1, 0.5, 0.1), strict=True):
            if random.random() < chance:
                ((_, whole, patches),) = link.deliver([name])
                copies[name].catch_up(link.copy.version, whole, patches)
                ways.add("whole" if whole else min(2, len(patches)))
                assert torch.equal(copies[name].tensors["w"], link.copy.tensors["w"])
        assert (link.copy.tensors["w"] - true).abs().max() < 0.2
    assert ways == ({"whole", 1, 2} if send == "changes" else {"whole", 1})


def test_clients_on_their_own_hosts_train_as_those_that_share_one(monkeypatch):
    """A shared host sees every patch, so only lone ones really have to catch up."""
    settings = {"rounds": 9, "training": TRAINING, "compression": {"bits": 16}}
    settings["strategy"] = {"name": "scaffold", "fraction": 0.4}
    given = {"data": blobs((16,) * 5, dtype=torch.float64), "model": mlp().double()}
    shared, add = run(settings, **given), LocalFleet.add

    def one_each(fleet, host: Host, worker, threads):
        for name in list(host.clients):
            add(fleet, host.hand_over([name]), None, threads)

    monkeypatch.setattr(LocalFleet, "add", one_each)
    torch.testing.assert_close(weights(run(settings, **given)), weights(shared), rtol=0, atol=1e-6)


def test_aware_training_takes_gradients_at_the_rounded_weights():
    model, clients = nn.Linear(6, 3, bias=False).double(), blobs((8, 8), dtype=torch.float64)
    settings = {"rounds": 1, "training": {"lr": 0.5}}
    compression = {"bits": 2, "aware": True, "error_feedback": False}
    start, changes = model.weight.detach(), []
    for x, y in clients.values():
        coarse = rounded(start[None], 2)[0].requires_grad_()
        nn.functional.cross_entropy(x @ coarse.T, y).backward()
        changes.append(rounded(-0.5 * coarse.grad[None], 2)[0])
    privacy = {"unit": "record", "noise_multiplier": 1e-12, "clip": 99, "sample_rate": 1}
    for more in ({}, {"privacy": privacy | {"classes": [0, 1, 2]}}):
        result = run(settings | more | {"compression": compression}, data=clients, model=model)
        torch.testing.assert_close(weights(result)["weight"], start + sum(changes) / 2)


@pytest.mark.parametrize(
    ("name", "compression"),
    [
        ("scaffold", {"preset": "max"}),
        ("mimelite", {"preset": "max"}),
        ("feddist+fedadam", {"preset": "max"}),
        ("fedprox+sdta", {"bits": 4, "keep": 0.2}),
        ("median", {"preset": "int8"}),
        ("krum", {"preset": "max"}),
        ("feddist", {"bits": 8, "send": "weights", "aware": True}),
    ],
)
def test_it_composes_with_strategies_and_resumes_to_the_same_bits(name, compression):
    settings = {"training": TRAINING, "compression": compression, "fleet": {"workers": 2}}
    settings["strategy"] = {"name": name, "fraction": 0.7}
    given = {"data": blobs((40,) * 6), "test": blobs(seed=1), "model": batch_norm}
    whole = run(settings | {"rounds": 14}, **given)
    assert whole.metrics["accuracy"] > 0.85
    run(settings | {"rounds": 5}, out="r", **given)
    resumed = run(settings | {"rounds": 14}, out="r", resume=True, **given)
    assert model_bytes(resumed) == model_bytes(whole)
    assert resumed.summary["bytes_down"] == whole.summary["bytes_down"]


def test_under_a_trusted_server_neither_lengths_nor_state_tell_of_the_data():
    settings = {"privacy": {"epsilon": 1, "classes": [0, 1, 2]}, "compression": {"preset": "max"}}
    one, other = (run(settings, data=blobs(seed=seed), model=wide) for seed in (0, 1))
    assert one.summary["bytes_up"] == other.summary["bytes_up"]
    assert one.experiment.compression.error_feedback is False


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"compression": {"aware": True}}, "has no effect"),
        ({"compression": {"bits": 8, "send": "weights", "keep": 0.5}}, "has no effect"),
        ({"compression": {"preset": "max"}, "strategy": {"name": "median"}}, "barely move"),
    ],
)
def test_unsound_settings_are_refused(settings, reason):
    with pytest.raises(covey.CoveyError, match=reason):
        run(settings, data=blobs(), model=mlp)
