"""Spiking networks under the trainer, in the summary and the report, and exported."""

from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
import reference
import torch
from spiking import Plain
from support import blobs, run, weights
from torch import nn

import covey
from covey.models.spiking import LIF, kernels
from covey.models.spiking.activity import counting
from covey.models.spiking.networks import BUILT_IN
from covey.statistics.spikes import OPERATIONS, describe
from covey.training.trainer import Trainer

SHAPE = (3, 12)
SGD = {"epochs": 2, "batch_size": 8, "lr": 0.05, "momentum": 0.9}
SPIKING = ["s-lstm", "spiking-cnn"]


def own(neurons=None):
    torch.manual_seed(0)
    neurons = neurons or LIF(6, threshold=0.5, time_dim=-1)
    return nn.Sequential(nn.Conv1d(3, 6, 1), neurons, nn.Flatten(), nn.Linear(72, 3))


def built_in(name, shape=SHAPE, **settings):
    torch.manual_seed(0)
    make, defaults = BUILT_IN[name]
    return make(shape, 3, **defaults | settings)


def step_by_step(model):
    model = deepcopy(model)
    for name, layer in list(model.named_children()):
        if isinstance(layer, LIF):
            setattr(model, name, Plain(layer))
    return model


def described(model, x):
    with torch.no_grad(), counting(model) as tally:
        model.eval()(x)
    return describe(tally | {"samples": np.asarray(len(x))})


class Unseen(nn.Module):
    """Runs the kernel behind the dispatcher's back, so a recording would hold its first result."""

    def __init__(self, array):
        super().__init__()
        self.array = array

    def forward(self, x):
        currents = self.array(x.detach().transpose(1, 2).contiguous())
        kernels.forward(currents, np.full(6, 0.5), 0.9, spikes := np.empty_like(currents))
        return torch.from_numpy(spikes).transpose(1, 2) + (x - x.detach())


@pytest.mark.parametrize(
    ("make", "stacked"),
    [
        (own, True),
        (lambda: built_in("spiking-cnn", hidden=[6, 6, 8]), True),
        (lambda: built_in("s-lstm", hidden=[6, 6, 8]), None),
        (lambda: own(Unseen(torch.Tensor.numpy)), False),
        (lambda: own(Unseen(np.from_dlpack)), False),
    ],
)
def test_the_trainer_gives_what_a_plain_loop_gives(make, stacked, monkeypatch):
    seen, train = set(), Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda s, c, j: seen.add(len(c) > 1) or train(s, c, j))
    model, clients = make().double(), blobs((21, 16, 16, 5), SHAPE, dtype=torch.float64)
    found = weights(run({"training": SGD}, data=clients, model=model))
    expected = reference.train(step_by_step(model), clients, 2, SGD)
    torch.testing.assert_close(found, dict(expected), rtol=1e-9, atol=1e-9)
    assert stacked is None or seen == {stacked}
    assert not any(torch.equal(found[key], start) for key, start in model.state_dict().items())


@pytest.mark.parametrize("size", [0.01, 1, 100])
@pytest.mark.parametrize("name", SPIKING)
def test_spikes_fire_from_the_start(name, size):
    model = built_in(name, (6, 128))
    layers = described(model, size * torch.randn(4, 6, 128))["layers"]
    assert len(layers) == 2 + (name == "spiking-cnn")
    assert all(0.01 < layer["rate"] < 0.5 for layer in layers.values())


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_models_learn_and_report(name):
    settings = {"rounds": 5, "model": {"name": name}, "split": {"kind": "recording"}}
    settings["training"] = {"optimizer": "adam", "lr": 0.005, "batch_size": 8}
    clients = {key: (x.mT, y) for key, (x, y) in blobs((60, 45), (12, 3)).items()}
    result = run(settings, data=clients)
    assert result.metrics["accuracy"] > 0.9
    activity, page = (
        result.summary["scores"]["test"].get("spikes"),
        result.report.read_text("utf-8"),
    )
    assert bool(activity) == ("<h2>Spikes</h2>" in page) == (name in SPIKING)
    if activity:
        assert list(activity["layers"])[-1] == "dense_neurons"
        for layer, figures in activity["layers"].items():
            assert 0.01 < figures["rate"] < 0.6
            assert f"<th>{layer}</th>" in page and f"{figures['rate']:.1%}" in page
        assert "Hardly any neuron" not in page


def test_operations_by_hand():
    model = nn.Sequential(LIF(beta=0), nn.Linear(3, 5), nn.Linear(5, 2))
    x = torch.tensor([[[2.0, 0, 2], [0, 0, 2]], [[0, 0, 0], [0, 2, 0]]])
    found = described(model, x)
    assert found["layers"] == {"0": {"rate": 4 / 12, "spikes": 2}}
    assert (found["synaptic_operations"], found["multiply_adds"]) == (2 * 5, 2 * 10)
    assert (found["neuron_updates"], found["dense_multiply_adds"]) == (6, 2 * (15 + 10))
    assert found["microjoules"] == pytest.approx((10 * 0.9 + 26 * 4.6) / 1e6)
    assert found["dense_microjoules"] == pytest.approx(50 * 4.6 / 1e6)


def test_a_convolution_counts_the_outputs_that_a_spike_reaches():
    model = nn.Sequential(LIF(beta=0, time_dim=-1), nn.Conv1d(1, 4, 3, stride=2))
    found = described(model, torch.tensor([[[1.0, 0, 1, 0, 0, 1]]]))
    # The windows are places 0-2 and 2-4, so the three spikes are in one, two and none.
    assert (found["synaptic_operations"], found["dense_multiply_adds"]) == (3 * 4, 2 * 4 * 3)


def test_only_the_input_weights_of_an_lstm_get_spikes():
    model = nn.Sequential(LIF(beta=0), nn.LSTM(2, 3, batch_first=True, bidirectional=True))
    found = described(model, torch.tensor([[[1.0, 0], [1, 1], [0, 0]]]))
    assert found["synaptic_operations"] == 3 * 2 * 12
    assert found["multiply_adds"] == 3 * 2 * 12 * 3
    assert found["dense_multiply_adds"] == 3 * 2 * 12 * (2 + 3)


def test_counting_leaves_no_hooks_and_spares_plain_models():
    plain, spiking = built_in("deep-cnn"), own()
    with counting(plain) as tally:
        assert tally == {} and not any(layer._forward_hooks for layer in plain.modules())
    with counting(spiking) as tally:
        assert len(tally) == 2 and OPERATIONS in tally
    assert not any(layer._forward_hooks for layer in spiking.modules())


class Idle(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.unused = own(LIF(threshold=1e6, time_dim=-1)), nn.ModuleDict({"<b>": LIF()})

    def forward(self, x):
        return self.net(x)


def test_silent_and_unused_layers_are_named():
    result = run({"split": {"kind": "recording"}}, data=blobs(shape=SHAPE), model=Idle)
    layers = result.summary["scores"]["test"]["spikes"]["layers"]
    assert [layer["rate"] for layer in layers.values()] == [0, None]
    page = result.report.read_text("utf-8")
    assert "Hardly any neuron fires in net.1," in page and "unused.&lt;b&gt;" in page


def test_clients_counts_pool_to_the_whole():
    clients = blobs(shape=SHAPE, dtype=torch.float64)
    result = run(data=clients, model=(model := own().double()))
    model.load_state_dict(weights(result))
    everything = torch.cat([x for x, _ in clients.values()])
    assert result.summary["scores"]["train"]["spikes"] == described(model, everything)


def test_record_level_privacy_learns_thresholds():
    pytest.importorskip("opacus")
    privacy = {"unit": "record", "noise_multiplier": 1e-9, "sample_rate": 0.5, "classes": [0, 1, 2]}
    result = run({"rounds": 1, "privacy": privacy}, data=blobs(shape=SHAPE), model=own)
    assert (weights(result)["1.log_threshold"] - np.log(0.5)).abs().max() > 1e-5


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [({}, (6,), r"\[channels, time\]"), ({"hidden": [8]}, SHAPE, "at least two widths")],
)
def test_refusals(model, shape, message):
    with pytest.raises(covey.CoveyError, match=message):
        run({"model": {"name": "s-lstm"} | model}, data=blobs(shape=shape))


@pytest.mark.parametrize("name", SPIKING)
def test_a_bundle_gives_the_same_outputs_for_any_batch(name):
    model = built_in(name, hidden=[8, 8, 8]).eval()
    result = run({"rounds": 1}, data=blobs(shape=SHAPE), model=model)
    model.load_state_dict(weights(result))
    covey.export(result, out="bundle")
    assert "Scan" in {node.op_type for node in onnx.load("bundle/model.onnx").graph.node}
    session, x = onnxruntime.InferenceSession("bundle/model.onnx"), torch.randn(7, *SHAPE)
    assert model(x).std(0).min() > 1e-3
    for part in (x, x[:1]):
        (found,) = session.run(None, {session.get_inputs()[0].name: part.numpy()})
        np.testing.assert_allclose(found, model(part).detach(), atol=1e-5)
