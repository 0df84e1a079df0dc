"""Products and transposes of matrices that fit the cache, for other kernels to call.

A matrix is memory, as `vectors` means it, and strides in elements. Each function is emitted once
in a kernel, however often it is called there, which keeps compiling short.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey.training.kernels.loops import INDEX, counter, least, loop
from covey.training.kernels.vectors import REGISTERS, Emitter, emitted

_TILES = {4: 6, 3: 8, 2: 8, 1: 8} if REGISTERS == 32 else {2: 6, 1: 8}
"""For each width in vectors, the rows of the result that stay in registers."""


@intrinsic
def product(
    _: Any,
    rows: Any,
    columns: Any,
    depth: Any,
    a: Any,
    a_row: Any,
    a_column: Any,
    b: Any,
    b_row: Any,
    c: Any,
    c_row: Any,
    keep: Any,
) -> Any:
    """`c = keep * c + a @ b`, for `a` of `[rows, depth]` and `b` of `[depth, columns]`.

    With a `keep` of 0, `c` is not read. Swapping `a`'s strides transposes it. It is fastest when
    `b`'s rows start on a multiple of 64 bytes, and are not a large power of two apart.
    """
    n = types.intp
    return emitted(types.none(n, n, n, a, n, n, b, n, c, n, c.dtype), _shared(_product))


@intrinsic
def transpose(
    _: Any, rows: Any, columns: Any, source: Any, source_row: Any, target: Any, target_row: Any
) -> Any:
    """`target = source.T`, for a `source` of `[rows, columns]`."""
    n = types.intp
    return emitted(types.none(n, n, source, n, target, n), _shared(_transpose))


def _product(code: Emitter, *arguments: Any) -> None:
    rows, columns, depth, a, a_row, a_column, b, b_row, c, c_row, keep = arguments
    builder = code.builder

    def tile(row: Any, column: Any, height: int, width: int) -> None:
        mask = code.first(builder.sub(columns, column)) if width == 1 else None
        across = [builder.add(column, INDEX(v * code.lanes)) for v in range(width)]
        down = [builder.add(row, INDEX(r)) for r in range(height)]
        if height == 2:  # a last odd row is worked out twice
            down[1] = least(builder, down[1], builder.sub(rows, INDEX(1)))
        lefts, outs = (
            [builder.gep(matrix, [builder.mul(r, stride)]) for r in down]
            for matrix, stride in ((a, a_row), (c, c_row))
        )
        sums = [[cgutils.alloca_once_value(builder, code.zero) for _ in across] for _ in down]
        cells = [
            it
            for r, out in enumerate(outs)
            for it in zip(sums[r], [out] * width, across, strict=True)
        ]
        with builder.if_then(builder.fcmp_unordered("!=", keep, keep.type(0))):
            for cell, out, at in cells:
                builder.store(builder.fmul(code.load(out, at, mask), code.splat(keep)), cell)
        with loop(builder, counter(builder), depth, 1) as k:
            right, inner = builder.gep(b, [builder.mul(k, b_row)]), builder.mul(k, a_column)
            vectors = [code.load(right, at, mask) for at in across]
            for left, own in zip(lefts, sums, strict=True):
                value = code.splat(builder.load(builder.gep(left, [inner])))
                for vector, cell in zip(vectors, own, strict=True):
                    builder.store(code.fma(value, vector, builder.load(cell)), cell)
        for cell, out, at in cells:
            code.store(out, at, builder.load(cell), mask)

    columns_done = counter(builder)
    for width, height in _TILES.items():
        with loop(builder, columns_done, columns, width * code.lanes, width > 1) as column:
            rows_done = counter(builder)
            for step in (height, 2):
                with loop(builder, rows_done, rows, step, step > 2) as row:
                    tile(row, column, step, width)


def _transpose(code: Emitter, *arguments: Any) -> None:
    rows, columns, source, source_row, target, target_row = arguments
    builder, lanes = code.builder, code.lanes

    def lines(start: Any, count: Any, stride: Any, offset: Any) -> list[Any]:
        """Where a square's lines begin. Beyond the matrix, the last line stands in."""
        last = builder.sub(count, INDEX(1))
        each = (least(builder, builder.add(start, INDEX(n)), last) for n in range(lanes))
        return [builder.add(builder.mul(line, stride), offset) for line in each]

    with (
        loop(builder, counter(builder), rows, lanes) as row,
        loop(builder, counter(builder), columns, lanes) as column,
    ):
        mask = code.first(builder.sub(columns, column))
        square = [code.load(source, at, mask) for at in lines(row, rows, source_row, column)]
        half = lanes // 2
        zips = [[n + side for n in range(at, at + half) for side in (0, lanes)] for at in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [code.shuffle(one, other, picks) for one, other in pairs for picks in zips]
        mask = code.first(builder.sub(rows, row))
        places = lines(column, columns, target_row, row)
        for at, line in reversed([*zip(places, square, strict=True)]):  # the true last line wins
            code.store(target, at, line, mask)


def _shared(emit: Callable[..., None]) -> Callable[..., None]:
    def call(code: Emitter, *arguments: Any) -> None:
        caller, name = code.builder, f"covey{emit.__name__}_{code.llvm.element}"
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(caller.module, kind, name)
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            code.builder = ir.IRBuilder(function.append_basic_block())
            emit(code, *function.args)
            code.builder.ret_void()
        caller.call(function, arguments)

    return call
