"""`einsum` for views whose elements overlap, such as the patches of an image."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from covey.training.kernels.arrays import offsets, start, table
from covey.training.kernels.compiling import kernel
from covey.training.kernels.tiles import DENSE, LANEWISE, dense_tile, lanewise_tile
from covey.training.kernels.vectors import BYTES, pointer

_DEPTH = 128  # of the sum in one pass, so that the vectors in use stay in the nearest cache


def einsum(spec: str, a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool = False) -> None:
    """Set `out`, or add to it. Each letter of the spec is in just two of the arrays.

    The last axis of `b` is whole vectors with no gaps, as it is in the other array that has it.
    If that is `a`, the lanes are not added up, and `out` has a last axis for them.
    """
    strides = a.strides, b.strides, out.strides
    rows, columns, inner, *tile = _plan(spec, a.shape, b.shape, strides, a.itemsize)
    tables = offsets(rows), offsets(columns), offsets(inner)
    _contract(start(a), start(b), start(out), *tables, *tile, add)


def best_tile(tiles: Sequence[tuple[int, int]], columns: int) -> tuple[int, int]:
    """The first of the tiles that wastes the least. A single column waits on its loads."""
    return min(tiles, key=lambda tile: -(-columns // tile[1]) * (tile[1] + 0.3))


@lru_cache(1024)
def _plan(spec: str, a_shape: Any, b_shape: Any, strides: Any, item: int) -> Any:
    names = spec.replace("->", ",").split(",")
    sizes = dict(zip(names[0] + names[1], a_shape + b_shape, strict=True))
    steps = [dict(zip(*each, strict=False)) for each in zip(names, strides, strict=True)]
    last = names[1][-1]
    sizes[last] //= BYTES // item
    a, b, out = (
        {name: (BYTES if name == last else step) // item for name, step in own.items()}
        for own in steps
    )
    rows, columns, inner = (
        table((sizes[name], one[name], other[name]) for name in other if name in one)
        for one, other in ((a, out), (b, out), (a, b))
    )
    tile = LANEWISE if last in a else best_tile(DENSE, prod(columns[:, 0]))
    depth = int(prod(inner[:, 0]))
    passes = -(-depth * (1 + (last in a)) // _DEPTH)
    return rows, columns, inner, *tile, -(-depth // passes), last in a


@kernel
def _contract(
    a: Any,
    b: Any,
    out: Any,
    rows: Any,
    columns: Any,
    inner: Any,
    height: int,
    width: int,
    depth: int,
    lanewise: bool,
    add: bool,
) -> None:
    for k in range(0, len(inner), 2 * depth):
        terms, count, adds = pointer(inner) + k, min(depth, (len(inner) - k) // 2), add or k > 0
        for column in range(0, len(columns), 2 * width):
            across, wide = pointer(columns) + column, (len(columns) - column) // 2
            for row in range(0, len(rows), 2 * height):
                down, high = pointer(rows) + row, (len(rows) - row) // 2
                if lanewise:
                    lanewise_tile(width, a, b, out, down, high, across, wide, terms, count, adds)
                else:
                    dense_tile(width, a, b, out, down, high, across, wide, terms, count, adds)
