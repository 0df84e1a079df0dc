"""The machine's instructions against torch, on views of every layout."""

import random

import pytest
import torch

from covey.training.native.assembler import Assembler
from covey.training.native.routine import Routine, Stack
from covey.training.recording.tape import record
from covey.training.streams import Streams

CPU = torch.device("cpu")


def natively(function, *inputs, streams=None):
    """What the function returns when its recording runs, with no call to torch."""
    stand_ins = [torch.ones_like(tensor) for tensor in inputs]
    tape = record(lambda: function(*stand_ins), stand_ins, torch.nn.Module(), 1 << 30)
    code = Assembler(tape.memories, inputs[0].dtype)
    routine = Routine(tape, code, [], torch.empty(0, dtype=torch.uint8))
    assert not routine.calls
    view = routine.run([], Stack([it.clone()[None] for it in inputs]), 0, 1, streams)
    return [view(slot) for slot in tape.outputs]


def laid_out(shape, draw):
    """A tensor, and a function that views it in this shape: turned, stepped and broadcast."""
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice((1, 1, 2)) for _ in shape]
    sizes = [1 if draw.random() < 0.15 else size for size in shape]
    tensor = torch.randn([sizes[axis] * steps[axis] + 1 for axis in order])
    back = [order.index(axis) for axis in range(len(shape))]
    part = tuple(slice(1, None, step) for step in steps)
    return tensor, lambda it: it.permute(back)[part].expand(shape)


@pytest.mark.parametrize("seed", range(40))
def test_maps_reductions_and_products(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    batch = draw.randint(1, 3)
    rows, depth, columns = (draw.choice((1, 2, 7, 16, 21, 70)) for _ in range(3))
    shapes = [(batch, rows, depth), (batch, rows, depth), (batch, depth, columns)]
    tensors, views = zip(*(laid_out(shape, draw) for shape in shapes), strict=True)
    axes = draw.sample(range(-3, 0), draw.randint(1, 3))

    def function(*inputs):
        a, b, c = (view(tensor) for view, tensor in zip(views, inputs, strict=True))
        stepped = torch.zeros(*a.shape, 2)
        stepped[..., 1].copy_(a).mul_(b)
        mapped = [a.sub(b, alpha=3), a.minimum(b), a.lerp(b, 0.3).tanh(), b.erf(), a.abs().sqrt()]
        return [*mapped, stepped, a.contiguous() + 0, a.sum(axes), b.amax(axes, True), a.bmm(c)]

    torch.testing.assert_close(natively(function, *tensors), function(*tensors), atol=1e-4, rtol=0)


def test_nan_is_kept():
    x = torch.zeros(3, 37)
    x[0, 5] = x[1, 36] = torch.nan

    def function(x):
        return [x.relu(), x.clamp_max(-1), x.amax(1), x.amax(0), torch.ones(37).maximum(x)]

    torch.testing.assert_close(natively(function, x), function(x), equal_nan=True)


@pytest.mark.parametrize("earlier", [0, 1, 623, 624])
def test_masks_are_torchs_own_and_its_stream_goes_on(earlier):
    def function(x):
        return [torch.empty_like(x).bernoulli_(0.7), torch.empty(312).bernoulli_(0.01)]

    def start():
        (streams := Streams([5], CPU)).use(0)
        torch.rand(earlier)  # a word each, where a mask takes two
        return streams

    x = torch.zeros(40, 25).T
    start()
    expected = [*function(x), torch.rand(700)]
    (streams := start()).paused(0)
    found = natively(function, x, streams=streams)
    streams.use(0)
    torch.testing.assert_close([*found, torch.rand(700)], expected, atol=0, rtol=0)
