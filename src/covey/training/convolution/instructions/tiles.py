"""The inner loop of every convolution: a tile of sums of products, held in registers.

Its operands are found through tables of offsets, so they may lie in memory in any way, and overlap.
That costs two loads for each term, which `kernels.products` spares plain matrices.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey.training.kernels.loops import INDEX, counter, least, loop
from covey.training.kernels.vectors import REGISTERS, Emitter, emitted

DENSE = ((6, 4), (6, 3), (6, 2), (8, 1)) if REGISTERS == 32 else ((6, 2), (8, 1))
"""Each tile's rows, and its columns, which are vectors."""
LANEWISE = (6, 4) if REGISTERS == 32 else (3, 3)
SPARSE = ((1, 10), (1, 9), (1, 6))
_ROWS = 288  # of a product at once. Each tile's height divides it


def best_tile(tiles: Sequence[tuple[int, int]], columns: int) -> tuple[int, int]:
    """The first of the tiles that wastes the least. A narrow one waits on its loads."""
    return min(tiles, key=lambda tile: -(-columns // tile[1]) * (tile[1] + 0.3))


def _tiles(shapes: tuple[tuple[int, int], ...], lanewise: bool = False) -> Any:
    @intrinsic
    def tile(
        _: Any,
        width: Any,
        a: Any,
        b: Any,
        out: Any,
        rows: Any,
        row_count: Any,
        columns: Any,
        column_count: Any,
        inner: Any,
        depth: Any,
        add: Any,
    ) -> Any:
        def emit(code: Emitter, width: Any, *arguments: Any) -> None:
            for shape in shapes:
                with code.builder.if_then(code.builder.icmp_signed("==", width, INDEX(shape[1]))):
                    _tile(code, *shape, lanewise, *arguments)

        n = types.intp
        return emitted(types.none(n, a, b, out, rows, n, columns, n, inner, n, types.boolean), emit)

    return tile


dense_tile = _tiles(DENSE)
"""`out[row + column] (+)= Σ a[row + k] * b[column + k]`, for the first rows and columns that fit.

`a` gives numbers, and `b` and `out` vectors. Each table holds pairs of offsets: `rows` into `a` and
`out`, `columns` into `b` and `out`, and `inner` into `a` and `b`.
"""
lanewise_tile = _tiles((LANEWISE,), lanewise=True)
"""The same, where `a` gives vectors too."""
sparse_tile = _tiles(SPARSE)


def contract(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """An instruction for `calling`: the tiles of a product, in an order that suits caches."""
    a, b, out = floats[0], floats[1], floats[2]
    high, wide, deep = numbers[0], numbers[1], numbers[2]
    height, width, depth, lanewise = numbers[3], numbers[4], numbers[5], numbers[6]
    for block in range(0, high, _ROWS):
        for k in range(0, deep, depth):
            terms, size, add = tables[2] + 2 * k, min(depth, deep - k), numbers[7] + k > 0
            for column in range(0, wide, width):
                columns, right = tables[1] + 2 * column, wide - column
                for row in range(block, min(block + _ROWS, high), height):
                    rows, below = tables[0] + 2 * row, high - row
                    if lanewise:
                        lanewise_tile(
                            width, a, b, out, rows, below, columns, right, terms, size, add
                        )
                    else:
                        dense_tile(width, a, b, out, rows, below, columns, right, terms, size, add)


def _tile(code: Emitter, height: int, width: int, lanewise: bool, *arguments: Any) -> None:
    a, b, out, rows, row_count, columns, column_count, inner, depth, add = arguments
    builder = code.builder

    def offset(table: Any, index: Any, side: int) -> Any:
        return builder.load(
            builder.gep(table, [builder.add(builder.add(index, index), INDEX(side))])
        )

    def offsets(table: Any, size: int, count: Any, side: int) -> list[Any]:
        """Past the end of a table, its last entry stands in."""
        last = builder.sub(count, INDEX(1))
        return [offset(table, least(builder, INDEX(n), last), side) for n in range(size)]

    lefts = [builder.gep(a, [at]) for at in offsets(rows, height, row_count, 0)]
    rights = [builder.gep(b, [at]) for at in offsets(columns, width, column_count, 0)]
    sums = [[cgutils.alloca_once_value(builder, code.zero) for _ in rights] for _ in lefts]
    with loop(builder, counter(builder), depth, 1) as k:
        in_a, in_b = offset(inner, k, 0), offset(inner, k, 1)
        vectors = [code.load(right, in_b) for right in rights]
        for left, own in zip(lefts, sums, strict=True):
            if lanewise:
                value = code.load(left, in_a)
            else:
                value = code.splat(builder.load(builder.gep(left, [in_a])))
            for vector, cell in zip(vectors, own, strict=True):
                builder.store(code.fma(value, vector, builder.load(cell)), cell)

    outs = [builder.gep(out, [at]) for at in offsets(rows, height, row_count, 1)]
    across = offsets(columns, width, column_count, 1)
    with builder.if_else(add) as (adding, setting):
        with adding:  # one at a time, since cells may share their memory
            for r, line in enumerate(outs):
                count = builder.select(
                    builder.icmp_signed(">", row_count, INDEX(r)), column_count, INDEX(0)
                )
                for c, at in enumerate(across):
                    with builder.if_then(builder.icmp_signed(">", count, INDEX(c)), likely=True):
                        code.store(
                            line, at, builder.fadd(code.load(line, at), builder.load(sums[r][c]))
                        )
        with setting:
            for line, own in zip(outs, sums, strict=True):
                for at, cell in zip(across, own, strict=True):
                    code.store(line, at, builder.load(cell))
