"""A convolution's gradients after max-pooling, which leaves most of those above it zero."""

from typing import Any

from covey.training.convolution.instructions.pooling import as_bytes
from covey.training.convolution.instructions.tiles import sparse_tile


def list_memory(channels: int, places: int, chunk: int) -> int:
    """The integers that `skim` needs for its lists."""
    return 6 * (channels + chunk * places) + 2 * channels * chunk * (1 + places)


def skim(floats: Any, tables: Any, numbers: Any, slope: float) -> None:
    """Add to the gradients through only the winners that count. The slope is 0 or 1.

    Operands:
        above: `[windows, pitch]`, as `winners` is.
        weight: `[channels, size]`.
        corners: Where in `x` the patch behind each place of each window starts.
        patch: For each of its vectors, the offsets in `x` and in a channel's weights; then the
            same two swapped.
        numbers: The windows, in all and at once; their places; the pitch, channels and size; the
            vectors in a patch and in a tile; and whether `of_x` is wanted.
    """
    above, x, weight, of_weight, of_x = floats[0], floats[1], floats[2], floats[3], floats[4]
    winners, corners, patch, memory = as_bytes(tables[0]), tables[1], tables[2], tables[3]
    windows, chunk, places, pitch = numbers[0], numbers[1], numbers[2], numbers[3]
    channels, size, vectors, width = numbers[4], numbers[5], numbers[6], numbers[7]
    # A list of terms for each channel's weights, then one for each patch of x. Each has a row for
    # the tile, and a start and an end in `terms`.
    lists, rows, signed = channels + chunk * places, memory, slope == 0
    starts, ends, terms = memory + 2 * lists, memory + 3 * lists, memory + 4 * lists
    for first in range(0, windows, chunk):
        count, free = min(chunk, windows - first), 0
        for n in range(channels + count * places):
            starts[n], ends[n], rows[2 * n] = free, free, 0
            rows[2 * n + 1] = n * size if n < channels else corners[first * places + n - channels]
            free += 2 + 2 * (chunk if n < channels else channels)
        # Each term is written, but is kept only if it counts: a branch would be hard to foresee.
        for channel in range(channels):
            end = starts[channel]
            for window in range(count):
                at = (first + window) * pitch + channel
                winner = winners[at] + 0
                step = 2 * ((above[at] != 0) & ((winner > 0) | (not signed)))
                n = channels + window * places + abs(winner) - 1
                other = ends[n]
                terms[end], terms[end + 1] = at, rows[2 * n + 1]
                terms[other], terms[other + 1] = at, channel * size
                end, ends[n] = end + step, other + step
            ends[channel] = end
        for side in range(1 + numbers[8]):
            b, out = (weight, of_x) if side else (x, of_weight)
            for column in range(0, vectors, width):
                across, wide = patch + 2 * (side * vectors + column), vectors - column
                for n in range(channels * side, channels + count * places * side):
                    row, inner, depth = rows + 2 * n, terms + starts[n], (ends[n] - starts[n]) // 2
                    if depth:
                        sparse_tile(width, above, b, out, row, 1, across, wide, inner, depth, True)
