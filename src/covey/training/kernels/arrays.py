"""NumPy arrays as the kernels want them: aligned, in whole vectors, and in another order."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from covey.training.kernels.compiling import kernel
from covey.training.kernels.products import transpose
from covey.training.kernels.vectors import BYTES, pointer

Axis = tuple[int, int, int]
"""A size, and its stride in each of two arrays, in elements."""


def empty(shape: Sequence[int], like: np.ndarray) -> np.ndarray:
    """Unlike NumPy's, torch's memory starts on a cache line."""
    return torch.empty(shape, dtype=torch.float32 if like.itemsize == 4 else torch.float64).numpy()


def zeros(shape: Sequence[int], like: np.ndarray) -> np.ndarray:
    """Aligned zeros."""
    array = empty(shape, like)
    array.view(np.uint8).fill(0)
    return array


def whole(count: int, like: np.ndarray) -> int:
    """The count, rounded up to whole vectors."""
    return count + -count % (BYTES // like.itemsize)


def start(array: np.ndarray) -> np.ndarray:
    """The first element, which has one type for Numba whatever the array's axes are."""
    return array[(0,) * (array.ndim - 1)][:1]


def vectorised(array: np.ndarray, padding: Sequence[int] = (0, 0)) -> np.ndarray:
    """Four axes in a block, with zeros around the middle two and whole vectors along the last."""
    (outer, height, width, inner), (top, left) = array.shape, padding
    shape = (outer, height + 2 * top, width + 2 * left, whole(inner, array))
    if shape == array.shape:
        return ordered(array)
    block = zeros(shape, array)
    copy(block[:, top : top + height, left : left + width, :inner], array)
    return block


def ordered(array: np.ndarray) -> np.ndarray:
    """The array with no gaps, and its last axis innermost."""
    return array if array.flags.c_contiguous else copy(empty(array.shape, array), array)


def copy(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Fill the target and return it. NumPy is slow where the innermost axes differ."""
    if plan := _transposition(source.shape, source.strides, target.strides, source.itemsize):
        _transpose(start(source), start(target), offsets(plan[0]), *plan[1:])
    else:
        target[...] = source
    return target


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same offsets in the same order, from as few axes as can give them."""
    fewer: list[Axis] = []
    for size, one, other in axes:
        if fewer and fewer[-1][1:] == (size * one, size * other):
            fewer[-1] = (fewer[-1][0] * size, one, other)
        elif size > 1:
            fewer.append((size, one, other))
    return fewer


def table(axes: Iterable[Axis]) -> np.ndarray:
    """Axes as `offsets` takes them."""
    return np.array(merged(axes), np.intp).reshape(-1, 3)


@kernel
def offsets(axes: np.ndarray) -> np.ndarray:
    """A pair of offsets, end to end, for each combination of indices along the axes."""
    count = 2
    for axis in range(len(axes)):
        count *= axes[axis, 0]
    pairs, done = np.empty(count, np.intp), 2
    pairs[0] = pairs[1] = 0
    for axis in range(len(axes) - 1, -1, -1):
        for index in range(1, axes[axis, 0]):
            one, other, later = index * axes[axis, 1], index * axes[axis, 2], pairs[index * done :]
            for pair in range(done // 2):
                later[2 * pair], later[2 * pair + 1] = (
                    pairs[2 * pair] + one,
                    pairs[2 * pair + 1] + other,
                )
        done *= axes[axis, 0]
    return pairs


@lru_cache(1024)
def _transposition(shape: Any, source: Any, target: Any, item: int) -> Any:
    each = [(n, a // item, b // item) for n, a, b in zip(shape, source, target, strict=True)]
    axes = merged(sorted(each, key=lambda axis: -axis[2]))
    rows = next((axis for axis in axes if axis[2] == 1), None)
    columns = next((axis for axis in axes if axis[1] == 1), None)
    if not rows or not columns or rows is columns:
        return None
    outer = table(axis for axis in axes if axis not in (rows, columns))
    return outer, rows[0], columns[0], rows[1], columns[2]


@kernel
def _transpose(
    source: Any, target: Any, outer: Any, rows: int, columns: int, source_row: int, target_row: int
) -> None:
    for at in range(0, len(outer), 2):
        one, other = pointer(source) + outer[at], pointer(target) + outer[at + 1]
        transpose(rows, columns, one, source_row, other, target_row)
