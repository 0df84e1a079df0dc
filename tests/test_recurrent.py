"""The compiled recurrent layers give what torch's own give."""

import pickle
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import reference
import torch
from support import blobs, model_bytes, run, weights
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves

from covey.training.native import choice
from covey.training.recurrent import layers as recurrent_layers
from covey.training.recurrent import passes as recurrence
from covey.training.recurrent.layers import fuse_recurrent
from covey.training.trainer import Trainer

KINDS = {
    "lstm": (nn.LSTM, nn.LSTMCell, {}),
    "gru": (nn.GRU, nn.GRUCell, {}),
    "tanh": (nn.RNN, nn.RNNCell, {}),
    "relu": (nn.RNN, nn.RNNCell, {"nonlinearity": "relu"}),
}
MANY = 10**9


@pytest.fixture
def calls(monkeypatch):
    """The number of clients in each call of a kernel."""
    seen = []

    def spy(kernel, like, sizes, views):
        seen.append(sizes[0])
        kernel(like, sizes, views)

    for name in ("forward", "backward"):
        monkeypatch.setattr(recurrence, name, partial(spy, getattr(recurrence, name)))
    return seen


def fused(layer, samples=MANY):
    fuse_recurrent(layer := deepcopy(layer), samples)
    return layer


def results(layer, x, state, used=slice(None)):
    """The outputs, and the gradients of a random mix of some of them."""
    torch.manual_seed(0)
    outputs = tree_leaves(layer(x, state))
    loss = sum((it * torch.randn(it.shape)).sum() for it in outputs[used])
    sources = [it for it in (x, *tree_leaves(state), *layer.parameters()) if it is not None]
    return outputs, torch.autograd.grad(loss, [it for it in sources if it.requires_grad])


@pytest.mark.filterwarnings("ignore:dropout option")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("kind", KINDS)
def test_layers_of_any_shape(kind, dtype, tolerance, calls):
    random, (whole, _, options) = np.random.default_rng(0), KINDS[kind]
    for _ in range(15):
        inputs, width, layers, steps, batch = random.integers(1, [40, 70, 4, 9, 24]).tolist()
        bias, first, both, given, lone, strided, to_x = (random.random(7) < 0.5).tolist()
        shape = {"num_layers": layers, "bias": bias, "batch_first": first, "bidirectional": both}
        torch.manual_seed(int(random.integers(1000)))
        layer = whole(inputs, width, dropout=0.3, dtype=dtype, **shape, **options)
        samples = [] if lone and given else [batch]
        x = torch.randn(*([*samples, steps] if first else [steps, *samples]), inputs, dtype=dtype)
        x = (x.mT.contiguous().mT if strided else x).requires_grad_(to_x)
        states = torch.randn(2, layers * (1 + both), *samples, width, dtype=dtype).requires_grad_()
        state = (tuple(states) if kind == "lstm" else states[0]) if given else None
        used = [slice(None), slice(1), slice(-1, None)][random.integers(3)]
        found, expected = (results(it, x, state, used) for it in (fused(layer), layer))
        for one, other in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            assert (one - other).abs().max() <= tolerance * other.abs().max()
        assert found[0][0].is_contiguous() == expected[0][0].is_contiguous()
        assert len(calls) == 2 * layers * (1 + both)
        with torch.no_grad():
            torch.manual_seed(0)
            assert all(map(torch.equal, tree_leaves(fused(layer)(x, state)), found[0]))
        calls.clear()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_cells(kind, bias, calls):
    _, single, options = KINDS[kind]
    cell = single(5, 19, bias, **options).double()
    x, states = torch.randn(7, 5).double(), torch.randn(2, 7, 19).double().requires_grad_()
    state = tuple(states) if kind == "lstm" else states[0]
    torch.testing.assert_close(results(fused(cell), x, state), results(cell, x, state))
    assert len(calls) == 2


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
@pytest.mark.parametrize("kind", KINDS)
def test_wild_inputs_spread_as_in_torch(kind, value):
    whole, _, options = KINDS[kind]
    layer, x = whole(3, 5, **options).double(), torch.randn(4, 2, 3).double()
    x[1, 0, 2] = value
    found, expected = (results(it, x, None) for it in (fused(layer), layer))
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_gradient_can_be_differentiated(kind):
    layer = KINDS[kind][0](3, 5, bidirectional=True, bias=False).double()
    x = torch.randn(4, 2, 3).double().requires_grad_()

    def penalised(layer):
        (slope,) = torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(penalised(fused(layer)), penalised(layer))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_rest_is_left_to_torch(calls):
    x, layer = torch.randn(4, 2, 3), nn.GRU(3, 8)
    fused(nn.LSTM(3, 8, proj_size=2))(x)
    fused(nn.LSTM(3, 8, proj_size=2, bias=False))(x)
    fused(layer)(pack_sequence([x[:, 0], x[:2, 1]]))
    fused(layer)(x[:, :0])
    fused(layer, samples=100)(x)
    torch.func.grad(lambda x: fused(layer)(x)[0].sum())(x)
    with torch.autocast("cpu"):
        fused(layer)(x)
    with pytest.raises(RuntimeError, match="inconsistent input_size"):
        fused(nn.GRUCell(4, 8))(x[0])
    assert not calls


def test_large_layers_are_left_to_torch_sooner_on_many_threads(calls, monkeypatch):
    x, layer = torch.randn(1, 32, 8), fused(nn.LSTM(8, 128))
    fused(nn.LSTM(8, 400))(x)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 8)
        layer(x)
    assert not calls
    layer(x)
    assert calls


def test_a_fused_layer_is_still_the_same_module(calls):
    layer, x = nn.LSTM(3, 8), torch.randn(4, 2, 3)
    copy = pickle.loads(pickle.dumps(deepcopy(fused(layer))))
    copy.register_forward_hook(lambda _layer, _inputs, output: 2 * output[0])
    assert type(copy) is nn.LSTM
    torch.testing.assert_close(copy.state_dict(), layer.state_dict())
    torch.testing.assert_close(copy(x), 2 * layer(x)[0])
    assert calls


class Deep(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.layers = whole(4, 6, 2, batch_first=True, bidirectional=True, dropout=0.2)
        self.head = nn.Linear(12, 3)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(4, 6), nn.Linear(6, 3)

    def forward(self, x):
        state = None
        for step in x.unbind(1):
            state = self.cell(step, state)
        return self.head(state[0])


MODELS = {"lstm": lambda: Deep(nn.LSTM), "gru": lambda: Deep(nn.GRU), "cell": Unrolled}
SGD = {"batch_size": 8, "lr": 0.1, "momentum": 0.9}


@pytest.mark.parametrize(
    ("dtype", "rounds", "sizes", "tolerance"),
    [(torch.float32, 1, (8, 8, 8, 6), 2e-6), (torch.float64, 3, (37, 20, 20, 11, 5), 1e-9)],
)
@pytest.mark.parametrize(("name", "compiled"), [("lstm", True), ("gru", False), ("cell", True)])
def test_a_run_matches_the_plain_loop(
    compiled, name, dtype, rounds, sizes, tolerance, calls, monkeypatch
):
    monkeypatch.setattr(recurrent_layers, "LEAST_WORK", 0)
    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", 0 if compiled else MANY)
    ways, train = set(), Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *it: ways.add(bool(it[0]._runner)) or train(*it))
    torch.manual_seed(1)
    model, clients = MODELS[name]().to(dtype), blobs(sizes, (5, 4), dtype=dtype)
    settings = {"rounds": rounds, "training": SGD}
    result = run(settings, data=clients, model=model)
    expected = dict(reference.train(model, clients, rounds, SGD))
    torch.testing.assert_close(weights(result), expected, rtol=tolerance, atol=tolerance)
    assert ways == {compiled}
    assert max(calls) > (0 if compiled else 2)
    if rounds == 1:
        assert model_bytes(result) == model_bytes(run(settings, data=clients, model=model))
