"""Whatever a convolutional network's `forward` does, fusing it leaves the result the same."""

import pytest
import reference
import torch
import torch.nn.functional as F
from support import blobs, model_bytes, run, weights
from torch import nn
from torch.utils.checkpoint import checkpoint

from covey.models.images import conv2d
from covey.training import layout
from covey.training.convolution import chains

SGD = {"batch_size": 16, "lr": 0.02, "momentum": 0.9}
IMAGE = (2, 8, 8)


@pytest.fixture
def forms(monkeypatch):
    """Fuse however small the job, and note what each block is made of."""
    seen, block = set(), chains.block

    def spy(form, x, weight, *rest):
        parts = weight is not None, form.norm, form.window != (1, 1), form.slope != 1
        names = ("conv", "norm", "pool", "relu")
        if len(x) > 2 and torch.is_grad_enabled():  # a training step, and not a trial
            seen.add(" ".join(name for name, part in zip(names, parts, strict=True) if part))
        return block(form, x, weight, *rest)

    monkeypatch.setattr(layout, "_FEWEST_FLOPS", 0)
    monkeypatch.setattr(chains, "block", spy)
    return seen


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Custom(nn.Module):
    """`body` takes the module and its input to maps of 16 by 4 by 4."""

    def __init__(self, body):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 16, 3, padding="same"), nn.BatchNorm2d(16)
        self.again, self.head, self.body = nn.Conv2d(16, 16, 3, 1, 1), nn.Linear(256, 3), body

    def forward(self, x):
        return self.head(self.body(self, x).view(-1, 256))


def functional(net, x):
    return F.max_pool2d(net.again(F.relu(net.norm(net.conv(x)))).relu(), 2)


def residual(net, x):
    x = net.conv(x)
    inner = net.norm(net.again(F.relu(x)))
    inner += x
    return F.avg_pool2d(inner.relu_(), 2)


def in_place(net, x):
    x = net.conv(x)
    F.relu(x, inplace=True)
    pooled = F.max_pool2d(x, 2)
    return pooled.mul_(2)


def shared_norm(net, x):
    net.norm(net.conv(2 * x))  # only its running statistics count
    return F.max_pool2d(net.norm(net.conv(x)), 2)


def late_fork(net, x):
    maps = net.norm(net.conv(x))
    pooled = F.max_pool2d(maps.relu(), 2)
    return pooled + maps.mean() if len(x) > 2 else pooled


def skips_a_layer(net, x):
    x = F.max_pool2d(net.conv(x), 2)
    return net.again(x).relu() if len(x) < 16 else x


def penalised(net, x):
    maps = net.conv(x)
    if not net.training:
        return F.max_pool2d(maps, 2)
    (slope,) = torch.autograd.grad(maps.square().mean(), net.conv.weight, create_graph=True)
    return F.max_pool2d(maps, 2) * (1 + slope.sum())


def hooked():
    net = Custom(functional)
    net.norm.register_forward_hook(lambda _, inputs, output: output + inputs[0].mean())
    return net


def hooked_backward():
    net = Custom(functional)
    net.again.register_full_backward_hook(lambda _, of_inputs, __: (3 * of_inputs[0],))
    return net


def narrow():
    features = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.LeakyReLU(), nn.MaxPool2d(3)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(12, 3))


def sequences():
    first = nn.Conv1d(2, 16, 5), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.2)
    second = nn.Conv1d(16, 8, 3, 3), nn.ReLU(inplace=True), nn.MaxPool1d(5), nn.Flatten()
    return nn.Sequential(nn.Flatten(2), *first, *second, nn.Linear(16, 3))


def custom(body):
    return lambda: Custom(body)


MODELS = {
    "narrow": (narrow, {"conv norm pool relu"}),
    "sequences": (sequences, {"conv pool relu"}),
    "built-in": (
        lambda: conv2d(IMAGE, 3, [16, 16, 32], 0.1),
        {"conv pool", "norm relu", "conv norm relu"},
    ),
    "functional": (custom(functional), {"conv norm relu", "conv pool relu"}),
    "residual": (custom(residual), {"conv", "conv norm"}),
    "in-place": (custom(in_place), {"conv pool relu"}),
    "shared-norm": (custom(shared_norm), {"conv norm", "conv norm pool"}),
    "late-fork": (custom(late_fork), {"conv norm pool relu", "conv norm"}),
    "skips-a-layer": (custom(skips_a_layer), {"conv pool", "conv relu"}),
    "hooked": (hooked, {"conv", "norm", "conv pool relu"}),
    "hooked-backward": (hooked_backward, set()),
    "own-function": (
        custom(lambda net, x: F.max_pool2d(Doubles.apply(net.conv(x)), 2)),
        {"conv", "pool"},
    ),
    "late-function": (
        custom(
            lambda net, x: F.max_pool2d((Doubles.apply if len(x) > 2 else F.relu)(net.conv(x)), 2)
        ),
        set(),
    ),
    "checkpointed": (
        custom(lambda net, x: checkpoint(in_place, net, x, use_reentrant=False)),
        set(),
    ),
    "second-derivative": (custom(penalised), set()),
}


@pytest.mark.parametrize("name", MODELS)
def test_three_rounds_in_float64(name, forms):
    torch.manual_seed(1)
    (factory, blocks), clients = MODELS[name], blobs((37, 16, 5), IMAGE, dtype=torch.float64)
    model = factory().double()
    result = run({"rounds": 3, "training": SGD}, data=clients, model=model)
    expected = dict(reference.train(model, clients, 3, SGD))
    torch.testing.assert_close(weights(result), expected, rtol=1e-9, atol=1e-9)
    assert forms == blocks


@pytest.mark.parametrize("name", ["narrow", "sequences", "built-in", "functional"])
def test_one_step_in_float32(name, forms):
    torch.manual_seed(1)
    model, clients = MODELS[name][0](), blobs((16, 16, 6), IMAGE)
    result = run({"rounds": 1, "training": SGD | {"lr": 0.1}}, data=clients, model=model)
    expected = dict(reference.train(model, clients, 1, SGD | {"lr": 0.1}))
    torch.testing.assert_close(weights(result), expected, rtol=2e-6, atol=2e-6)
    assert forms


def test_a_resumed_run_has_the_same_bits_and_torch_gives_its_score(forms):
    clients, model = blobs((37, 16), IMAGE), Custom(functional)
    given = {"data": clients, "test": clients, "model": model}
    whole = run({"rounds": 2, "training": SGD}, **given)
    run({"rounds": 1, "training": SGD}, out="parts", **given)
    parts = run({"rounds": 2, "training": SGD}, out="parts", resume=True, **given)
    assert model_bytes(parts) == model_bytes(whole)
    model.eval().load_state_dict(weights(whole))
    x, y = (torch.cat(column) for column in zip(*clients.values(), strict=True))
    assert whole.metrics["loss"] == pytest.approx(F.cross_entropy(model(x), y).item(), rel=1e-5)


def test_a_small_job_loads_no_kernels(monkeypatch):
    monkeypatch.setattr(layout, "Fusion", lambda *_: pytest.fail("It would not repay them."))
    assert run({"rounds": 1}, data=blobs((37, 16), IMAGE), model=narrow).rounds
