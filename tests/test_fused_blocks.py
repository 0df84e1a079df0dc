"""The compiled convolution, norm, pooling and rectifier give what torch gives, over many shapes."""

import random
from copy import deepcopy

import pytest
import torch
from torch import nn

from covey.training.convolution.chains import Fusion


def both(module, x):
    """The output, gradients and buffers by torch, then by the kernels."""
    results = []
    for fusion in (None, Fusion(channels_last=True)):
        own, given = deepcopy(module), x.clone().requires_grad_(x.requires_grad)
        y = fusion(lambda m=own, it=given: m(it), True) if fusion else own(given)
        y = y.clone()
        weights = torch.arange(y.numel()).view(y.shape).cos()
        wanted = [it for it in (given, *own.parameters()) if it.requires_grad]
        results.append([y, *torch.autograd.grad((y * weights).sum(), wanted), *own.buffers()])
    assert fusion.ends
    return results


def drawn(seed):
    """A chain and its input. Sizes fall on both sides of a vector's."""
    draw, axes = random.Random(seed), 1 + (seed % 3 > 0)
    convolution, batch_norm, pool = (
        getattr(nn, f"{name}{axes}d") for name in ("Conv", "BatchNorm", "MaxPool")
    )

    def sizes(*choices):
        return tuple(draw.choice(choices) for _ in range(axes))

    inputs, width = draw.choice([1, 3, 16, 16, 32]), draw.choice([2, 6, 16, 20, 48, 80])
    window = sizes(1, 2, 2, 3)
    padding = tuple(draw.randint(0, size // 2) for size in window)
    first = convolution(
        *(inputs, width, sizes(1, 2, 3, 5), sizes(1, 1, 2), sizes(0, 1, 3), sizes(1, 1, 2)),
        bias=draw.random() < 0.7,
    )
    norms = [
        *[nn.Identity()] * 4,
        batch_norm(width, momentum=0.3),
        batch_norm(width, affine=False, track_running_stats=False),
        batch_norm(width).eval(),
        nn.GroupNorm(draw.choice([1, 2, width]), width),
    ]
    norm = draw.choice(norms)
    for tensor in (*norm.parameters(), *norm.buffers()):
        tensor.data = tensor + torch.rand(tensor.shape).to(tensor) * (1 if tensor.ndim else 0)
    if getattr(norm, "weight", None) is not None:
        norm.weight.data[::2] *= -1
    rest = [
        norm,
        draw.choice([nn.Identity(), nn.ReLU(), nn.ReLU(inplace=True), nn.LeakyReLU(0.2)]),
        pool(window, draw.choice([None, sizes(1, 2, 3)]), padding, ceil_mode=draw.random() < 0.5),
    ]
    if draw.random() < 0.4:
        draw.shuffle(rest)
    first.weight.requires_grad_(draw.random() < 0.9)
    x = torch.randn(draw.choice([2, 5, 16, 17]), inputs, *sizes(23, 24, 26))
    module = nn.Sequential(first, *rest)
    if axes == 2 and draw.random() < 0.5:
        x, module = (it.to(memory_format=torch.channels_last) for it in (x, module))
    return module, x.requires_grad_(draw.random() < 0.8 or not first.weight.requires_grad)


@pytest.mark.parametrize("seed", range(80))
def test_any_chain_matches_torch(seed):
    torch.manual_seed(seed)
    module, x = drawn(seed)
    expected, found = both(module.double(), x.detach().double().requires_grad_(x.requires_grad))
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "width", "padding"), [(32, 32, 1), (48, 80, 0), (64, 32, (2, 1))]
)
@pytest.mark.parametrize("last", [nn.ReLU(), nn.MaxPool2d(2), None])
def test_winograds_convolution_matches_torch(inputs, width, padding, last):
    torch.manual_seed(0)
    first = nn.Conv2d(inputs, width, 3, padding=padding)
    module = nn.Sequential(first, last or nn.BatchNorm2d(width)).double()
    expected, found = both(module, torch.randn(11, inputs, 12, 10).double().requires_grad_())
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("inputs", "width"), [(2, 4), (3, 32), (16, 64)])
@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1)])
def test_ties_go_to_the_first_in_float32(inputs, width, pool):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(), pool)
    for tensor in module.parameters():
        tensor.data.random_(-1, 2)
    x = torch.randint(2, (16, inputs, 7, 7)).float().requires_grad_()
    expected, found = both(module, x)
    assert torch.equal(found[0], expected[0])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("last", [nn.Identity(), nn.ReLU(), nn.LeakyReLU(), nn.GroupNorm(2, 16)])
def test_values_that_are_not_finite_spread_as_in_torch(bad, last):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(16, 16, 3), last, nn.MaxPool2d(2))
    x = torch.randn(3, 16, 10, 10)
    x[1, 2, 4, 4] = bad
    expected, found = both(module, x)
    torch.testing.assert_close(found[0], expected[0], equal_nan=True, rtol=1e-4, atol=1e-5)
    assert not found[1].isfinite().all()


def test_a_large_mean_costs_a_norm_no_precision():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(1, 16, 1), nn.BatchNorm1d(16))
    x = 1000 + torch.randn(8, 1, 500)
    found = both(module, x)[1][0]
    torch.testing.assert_close(
        found.var((0, 2)), both(module, x - 1000)[0][0].var((0, 2)), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(3, 8, 3)],
        [nn.Conv2d(2, 8, 9)],
        [nn.Conv2d(2, 8, 3).double()],
        [nn.Conv2d(2, 8, 3), nn.BatchNorm2d(9)],
        [nn.Conv2d(2, 8, 6), nn.BatchNorm2d(8)],
        [nn.Conv2d(2, 8, 3), nn.MaxPool2d(5)],
        [nn.Conv2d(2, 8, 3), nn.MaxPool2d(2, padding=2)],
    ],
)
def test_what_torch_refuses_is_refused_in_its_words(layers):
    module, x = nn.Sequential(*layers), torch.ones(1, 2, 6, 6)
    with pytest.raises((RuntimeError, ValueError)) as expected:
        module(x)
    with pytest.raises(expected.type) as found:
        Fusion(channels_last=True)(lambda: module(x), True)
    assert str(found.value) == str(expected.value)
