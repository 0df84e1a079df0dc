"""A block's forward and backward pass, on arrays of `[samples, channels, height, width]`."""

from typing import Any

import numpy as np

from covey.training.kernels import pooling
from covey.training.kernels.arrays import empty, ordered, vectorised
from covey.training.kernels.convolutions import Convolution
from covey.training.kernels.forms import Form

Array = np.ndarray

# The rows of a table, each with a number for every sample and channel.
_CENTRE, _SCALE, _SHIFT, _INVERSE, _MEAN, _VARIANCE = range(6)


class _Block:
    def __init__(self, form: Form, shape: tuple[int, ...], weight: Array | None) -> None:
        self.form, self.samples = form, shape[0]
        self.convolution = None if weight is None else Convolution(form, shape, weight)
        self.channels, self.sides = shape[1], (shape[2], shape[3])
        if weight is not None:
            self.channels = len(weight)
            self.sides = form.needed(form.convolved(shape[2:], weight.shape[2:]))
        self.across_batch = bool(self.convolution and self.convolution.across_batch)
        self.windows = form.windows(self.sides)

    def laid_out(self, array: Array) -> Array:
        """Maps, as the kernels take them."""
        return vectorised(array.transpose((1, 2, 3, 0) if self.across_batch else (0, 2, 3, 1)))

    def logical(self, maps: Array) -> Array:
        """A view that undoes `laid_out`."""
        order = (3, 0, 1, 2) if self.across_batch else (0, 3, 1, 2)
        return maps.transpose(order)[: self.samples, : self.channels]

    def terms(self, table: Array) -> Array:
        """A view of a table as `[terms, samples, channels]`."""
        return (table.mT if self.across_batch else table)[:, : self.samples, : self.channels]

    def shared(self, values: Array) -> Array:
        """The mean over the maps that a norm takes together."""
        if self.form.norm == "batch":
            return np.add.reduce(values, 0) / self.samples
        size = self.channels // self.form.groups
        return (np.einsum("ngc->ng", values.reshape(self.samples, -1, size)) / size).repeat(size, 1)


@np.errstate(all="ignore")
def forward(
    form: Form, x: Array, weight: Any, bias: Any, gain: Any, shift: Any, mean: Any, variance: Any
) -> list[Array]:
    """The result, the batch's mean and unbiased variance, and four arrays for `backward`."""
    block, nothing = _Block(form, x.shape, weight), np.empty((0, 0, 0), x.dtype)
    if block.convolution:
        x = block.convolution.laid_out(x)
        maps = _flat(block.convolution.forward(x, block.sides))
    else:
        x, maps = nothing, _flat(block.laid_out(x))
    table = np.zeros((6 if form.norm else 3, len(maps), maps.shape[2]), x.dtype)
    terms, bias = block.terms(table), 0 if bias is None else bias
    statistics = [nothing, nothing]
    if form.norm in ("batch", "group"):
        pooling.moments(maps, table[_MEAN:])
        means = terms[_MEAN] + bias
        mean = block.shared(means)
        variance = block.shared(terms[_VARIANCE] + (means - mean) ** 2)
        if form.norm == "batch":
            count = block.samples * maps.shape[1]
            statistics = [mean, variance * (count / (count - 1))]
    if form.norm:
        terms[_INVERSE] = inverse = 1 / np.sqrt(variance + form.epsilon)
        terms[_CENTRE], terms[_SHIFT] = mean - bias, 0 if shift is None else shift
        terms[_SCALE] = inverse if gain is None else inverse * gain
    else:
        terms[_SCALE], terms[_SHIFT] = 1, bias

    pooled = empty((len(maps), *form.pooled(block.sides), maps.shape[2]), x)
    winners = empty(_flat(pooled).shape, x)
    pooling.pool(maps, block.windows, table, form.slope, _flat(pooled), winners)
    y = block.logical(pooled)
    if form.channels_last and not block.across_batch:
        y = ordered(y.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    else:
        y = ordered(y)
    return [y, *statistics, x, maps if form.norm else nothing, table, winners]


@np.errstate(all="ignore")
def backward(
    form: Form, shape: tuple[int, ...], wanted: list[bool], above: Array, weight: Any, *saved: Array
) -> list[Any]:
    """The gradients of the input, weight, bias, gain and shift, where they are wanted."""
    x, maps, table, winners = map(ordered, saved)
    block, normed = _Block(form, shape, weight), bool(form.norm)
    above, windows, convolution = _flat(block.laid_out(above)), block.windows, block.convolution
    below, sums = empty(above.shape, x), np.empty_like(table[:2])
    pooling.rectify(above, winners, form.slope, normed, maps, windows, table, below, sums)

    plain, weighted = block.terms(sums)
    terms, pixels = block.terms(table), block.sides[0] * block.sides[1]
    spreading = np.zeros((4, *table.shape[1:]), x.dtype)
    spreading[:2] = table[:2]
    of_bias = plain * terms[_SCALE]
    if form.norm in ("batch", "group"):
        tilt = block.shared(weighted * terms[_SCALE]) * terms[_INVERSE] ** 2
        level = block.shared(of_bias)
        block.terms(spreading)[2], block.terms(spreading)[3] = tilt / -pixels, level / -pixels
        of_bias -= level + tilt * (terms[_MEAN] - terms[_CENTRE])
    vectors = of_bias, weighted * terms[_INVERSE] if normed else None, plain
    of_vectors = [
        np.add.reduce(it) if want else None for it, want in zip(vectors, wanted[2:], strict=True)
    ]

    if not (wanted[0] or wanted[1]):
        return [None, None, *of_vectors]
    if convolution and convolution.can_skip and not normed:
        return [*convolution.of_both(x, below, winners, block.sides, wanted[0]), *of_vectors]
    of_maps = empty((len(above), *block.sides, above.shape[2]), x)
    pooling.spread(below, winners, normed, maps, windows, spreading, _flat(of_maps))
    if not convolution:
        return [block.logical(of_maps), None, *of_vectors]
    of_x = convolution.of_input(of_maps) if wanted[0] else None
    return [of_x, convolution.of_weight(x, of_maps) if wanted[1] else None, *of_vectors]


def _flat(maps: Array) -> Array:
    return maps.reshape(len(maps), -1, maps.shape[3])
