"""A convolution's gradients after max-pooling, which leaves most of those above it zero."""

from typing import Any

import numpy as np

from covey.training.kernels.compiling import kernel
from covey.training.kernels.tiles import sparse_tile
from covey.training.kernels.vectors import pointer


@kernel
def backward(
    gradients: Any,
    winners: Any,
    corners: Any,
    x: Any,
    weight: Any,
    of_x: Any,
    of_weight: Any,
    patch: Any,
    width: int,
    chunk: int,
) -> None:
    """Add to `of_x` and `of_weight`, through only the winners whose gradient is not zero.

    Args:
        gradients: `[samples, windows, channels]`, as `winners` is.
        corners: Where, in a sample of `x`, the patch behind each place of each window starts.
        weight: `[channels, patch]`.
        patch: For each of its vectors, the offsets in `x` and in a channel's weights; then the
            same two swapped.
        chunk: How many samples to list at once.
    """
    (windows, places), channels = corners.shape, len(weight)
    # A list of terms for each channel's weights, then one for each patch of x.
    lists, room = channels + chunk * windows * places, max(channels, chunk * windows)
    terms, ends = np.empty((lists, 2 * room + 2), np.intp), np.empty(lists, np.intp)
    rows, size = np.empty((lists, 2), np.intp), weight.shape[1]
    vectors = patch.shape[1] // 2
    for first in range(0, len(x), chunk):
        used = channels
        for channel in range(channels):
            ends[channel], rows[channel, 0], rows[channel, 1] = 0, 0, channel * size
        for sample in range(first, min(first + chunk, len(x))):
            for window in range(windows):
                for place in range(places):
                    ends[used + place] = rows[used + place, 0] = 0
                    rows[used + place, 1] = sample * x.shape[1] + corners[window, place]
                at = (sample * windows + window) * gradients.shape[2]
                for channel in range(np.uintp(channels)):
                    own = np.uintp(used + int(abs(pointer(winners)[at + channel])) - 1)
                    step = 2 * (
                        pointer(gradients)[at + channel] != 0
                    )  # a branch would be unforeseeable
                    one, other = np.uintp(ends[channel]), np.uintp(ends[own])
                    terms[channel, one] = terms[own, other] = at + channel
                    terms[channel, one + np.uintp(1)] = rows[own, 1]
                    terms[own, other + np.uintp(1)] = channel * size
                    ends[channel], ends[own] = one + step, other + step
                used += places
        for side in range(1 + (len(of_x) > 0)):
            b, out = (weight, of_x) if side else (x, of_weight)
            for column in range(0, vectors, width):
                across, wide = pointer(patch) + 2 * (side * vectors + column), vectors - column
                for n in range(channels * side, used if side else channels):
                    row, inner = pointer(rows) + 2 * n, pointer(terms) + n * terms.shape[1]
                    sparse_tile(
                        width, gradients, b, out, row, 1, across, wide, inner, ends[n] // 2, True
                    )
