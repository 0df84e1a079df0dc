"""A convolution and its gradients, with vectors across the channels or across the batch."""

from functools import lru_cache
from typing import Any

import numpy as np

from covey.training.kernels import sparse
from covey.training.kernels.arrays import copy, empty, offsets, table, vectorised, whole, zeros
from covey.training.kernels.contractions import best_tile, einsum
from covey.training.kernels.forms import Form
from covey.training.kernels.tiles import SPARSE
from covey.training.kernels.vectors import BYTES

Array = np.ndarray
CHUNK = [200_000]


class Convolution:
    """One convolution of one batch.

    Its maps are `[samples, height, width, channels]`, with the last in whole vectors. If few
    channels would leave those half empty, samples and channels change places.
    """

    def __init__(self, form: Form, shape: tuple[int, ...], weight: Array) -> None:
        self._form, self._shape, self._weight = form, shape, weight
        samples, channels = shape[0], len(weight)
        self.across_batch = samples / whole(samples, weight) > 1.3 * channels / whole(
            channels, weight
        )
        self._last = whole(samples if self.across_batch else channels, weight)
        self._full = whole(shape[1], weight) == shape[1]

    def laid_out(self, x: Array) -> Array:
        """The padded input, as the other methods take it."""
        if self.across_batch:
            return vectorised(x.transpose(1, 2, 3, 0), self._form.padding)
        if self._full:
            return vectorised(x.transpose(0, 2, 3, 1), self._form.padding)
        (samples, channels, height, width), (top, left) = x.shape, self._form.padding
        padded = zeros((samples, channels, height + 2 * top, width + 2 * left), x)
        copy(padded[:, :, top : top + height, left : left + width], x)
        return padded

    def forward(self, x: Array, sides: tuple[int, int]) -> Array:
        """The maps, up to this height and width."""
        weight, patches = self._weight, self._input_patches(x, sides)
        if self.across_batch:
            maps = empty((len(weight), *sides, self._last), x)
            einsum("ocij,chwijn->ohwn", weight, patches, maps)
        else:
            maps = empty((len(x), *sides, self._last), x)
            einsum("nhwijc,ijco->nhwo", patches, self._filters_last(), maps)
        return maps

    def of_weight(self, x: Array, above: Array) -> Array:
        """The gradient of the weight, from that of the maps."""
        weight, patches = self._weight, self._input_patches(x, above.shape[1:3])
        if self.across_batch:
            lanes = empty((*weight.shape, whole(1, x)), x)
            einsum("ohwn,chwijn->ocij", above, patches, lanes)
            return np.einsum("...l->...", lanes, out=np.empty_like(weight))
        result = empty((*weight.shape[2:], weight.shape[1], self._last), x)
        einsum("nhwijc,nhwo->ijco", patches, above, result)
        return copy(np.empty_like(weight), result[..., : len(weight)].transpose(3, 2, 0, 1))

    def of_input(self, above: Array) -> Array:
        """The gradient of the input, from that of the maps."""
        padded, weight = self._blank_input(), self._weight
        patches = self._patches(padded, padded, above.shape[1:3])
        if self.across_batch:
            einsum("ocij,ohwn->chwijn", weight, above, patches, add=True)
        else:
            inputs_last = vectorised(weight.transpose(0, 2, 3, 1))
            einsum("nhwo,oijc->nhwijc", above[..., : len(weight)], inputs_last, patches, add=True)
        return self._unpadded(padded)

    @property
    def can_skip(self) -> bool:
        """Whether `of_both` can run, and has a quarter of the work or less."""
        return self._full and not self.across_batch and np.prod(self._form.window) >= 4

    def of_both(
        self, x: Array, above: Array, winners: Array, sides: tuple[int, int], of_input: bool
    ) -> tuple[Array, Array]:
        """The gradients of the input, if wanted, and the weight, from those of the pooled maps."""
        weight = vectorised(self._weight.transpose(0, 2, 3, 1))
        of_x, of_weight = self._blank_input() if of_input else x[:0], zeros(weight.shape, x)
        plan = _sparse_plan(self._form, sides, x.shape[2], weight.shape[1:], x.itemsize)
        flat = [
            it.reshape(-1, like[0].size)
            for it, like in ((x, x), (weight, weight), (of_x, x), (of_weight, weight))
        ]
        sparse.backward(above, winners, plan[0], *flat, *plan[1:], max(1, CHUNK[0] // x[0].nbytes))
        if not self._weight.transpose(0, 2, 3, 1).flags.c_contiguous:
            return self._unpadded(of_x), copy(
                np.empty_like(self._weight), of_weight.transpose(0, 3, 1, 2)
            )
        return self._unpadded(of_x), of_weight.transpose(0, 3, 1, 2)

    def _filters_last(self) -> Array:
        weight = self._weight.transpose(2, 3, 1, 0)
        filters = (zeros if self._last > weight.shape[3] else empty)(
            (*weight.shape[:3], self._last), weight
        )
        if self._weight.flags.c_contiguous:  # so that the copy is one transposition
            filters = filters.reshape(*self._weight.shape[1:], -1).transpose(1, 2, 0, 3)
        copy(filters[..., : weight.shape[3]], weight)
        return filters

    def _input_patches(self, x: Array, sides: tuple[int, ...]) -> Array:
        planar = not (self.across_batch or self._full)
        return self._patches(x, x.transpose(0, 2, 3, 1) if planar else x, sides)

    def _patches(self, memory: Array, view: Array, sides: tuple[int, ...]) -> Array:
        """A view, with the two axes of the window before the last."""
        (plane, row, column, lane), form = view.strides, self._form
        shape = (len(view), *sides, *self._weight.shape[2:], view.shape[3])
        between = row * form.stride[0], column * form.stride[1]
        within = row * form.dilation[0], column * form.dilation[1]
        return np.ndarray(shape, view.dtype, memory, 0, (plane, *between, *within, lane))

    def _blank_input(self) -> Array:
        (samples, channels, height, width), (top, left) = self._shape, self._form.padding
        planes, lanes = (channels, samples) if self.across_batch else (samples, channels)
        shape = planes, height + 2 * top, width + 2 * left, whole(lanes, self._weight)
        return zeros(shape, self._weight)

    def _unpadded(self, padded: Array) -> Array:
        (samples, channels, height, width), (top, left) = self._shape, self._form.padding
        logical = padded.transpose((3, 0, 1, 2) if self.across_batch else (0, 3, 1, 2))
        return logical[:samples, :channels, top : top + height, left : left + width]


@lru_cache(256)
def _sparse_plan(form: Form, sides: Any, width: int, window: Any, item: int) -> Any:
    (high, wide, channels), lanes = window, BYTES // item
    rows, columns = np.divmod(form.windows(sides), sides[1])
    corners = (rows * form.stride[0] * width + columns * form.stride[1]) * channels
    axes = [
        (high, form.dilation[0] * width * channels, wide * channels),
        (wide, form.dilation[1] * channels, channels),
        (channels // lanes, lanes, lanes),
    ]
    pairs = offsets(table(axes)).reshape(-1, 2)
    return (
        corners,
        np.stack([pairs, pairs[:, ::-1]]).reshape(2, -1),
        best_tile(SPARSE, len(pairs))[1],
    )
