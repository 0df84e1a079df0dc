"""Run a table of instructions on strided memory, with no Python between them.

An instruction is a line of integers: its kind, four sizes, two numbers that some kinds need, and
four operands, of which the first is the result. An operand is the number of a base address, an
offset in bytes, the strides of the two outer axes in bytes, and those of the inner two in elements.

A step has hundreds of tiny instructions, so all kinds are branches of one kernel. A convolution's
are few and long, so `convolution.instructions.calling` compiles each only if it is needed.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from covey.training.kernels.compiling import inlined, kernel
from covey.training.kernels.exponentials import exp, sigmoid, tanh
from covey.training.kernels.products import product, transpose
from covey.training.kernels.reductions import highest, maximum, total
from covey.training.kernels.vectors import (
    emitted,
    fma,
    lanes,
    load,
    pointer,
    pointer_at,
    splat,
    store,
    where,
)
from covey.training.native.twister import draw_masks

# A vector at a time. Along the last axis, the result has a stride of 1, and the others 1 or 0.
COPY, ADD, SUB, MUL, DIV, FMA, LERP, MAX, MIN, GATE, ABS, SQRT, EXP, SIGMOID, TANH, ERF = range(16)
# An element at a time, with any strides.
MOVE, LOG, GATHER, SCATTER = range(16, 20)
# A row or a matrix at a time.
ROW_SUM, ROW_MAX, PRODUCT, TRANSPOSE, MASKS, COUNT = range(20, 26)

_HEAD, _OPERAND = 7, 6
WIDTH = _HEAD + 4 * _OPERAND


@kernel
def run(
    table: np.ndarray, bases: np.ndarray, advances: np.ndarray, repeats: int, like: np.ndarray
) -> bool:
    """Run the table, and move the first bases on after each repeat. The floats are `like`'s.

    Return whether every index was within its bounds.
    """
    for _ in range(repeats):
        for number in range(len(table)):
            line = pointer(table) + number * WIDTH
            for i in range(line[1]):
                for j in range(line[2]):
                    if not _execute(line, pointer(bases), i, j, pointer(like)):
                        return False
        for number in range(len(advances)):
            bases[number] += advances[number]
    return True


@inlined
def _execute(line: Any, bases: Any, i: int, j: int, like: Any) -> bool:
    """One instruction, over its two inner axes."""
    kind, rows, columns = line[0], line[3], line[4]
    out_at, out_row, out_step = _operand(line, 0, bases, i, j)
    a_at, a_row, a_step = _operand(line, 1, bases, i, j)
    b_at, b_row, b_step = _operand(line, 2, bases, i, j)
    c_at, c_row, c_step = _operand(line, 3, bases, i, j)
    out, a = pointer_at(out_at, like), pointer_at(a_at, like)
    b, c = pointer_at(b_at, like), pointer_at(c_at, like)
    if kind < MOVE:
        for _ in range(rows):
            _map(kind, columns, out, a, a_step, b, b_step, c, c_step)
            out, a, b, c = out + out_row, a + a_row, b + b_row, c + c_row
    elif kind < GATHER:
        for row in range(rows):
            for column in range(columns):
                value = a[row * a_row + column * a_step]
                out[row * out_row + column * out_step] = math.log(value) if kind == LOG else value
    elif kind < ROW_SUM:
        bound, stride, indices = line[5], line[6], _integers(b_at)
        for row in range(rows):
            for column in range(columns):
                index = indices[row * b_row + column * b_step]
                if not 0 <= index < bound:
                    return False
                source, target = row * a_row + column * a_step, row * out_row + column * out_step
                if kind == GATHER:
                    out[target] = a[source + index * stride]
                else:
                    out[target + index * stride] += a[source]
    elif kind < PRODUCT:
        for row in range(rows):
            _reduce(kind, columns, out + row * out_row, a + row * a_row)
    elif kind == PRODUCT:
        product(rows, columns, line[5], a, a_row, a_step, b, b_row, out, out_row, 0.0)
    elif kind == TRANSPOSE:
        transpose(columns, rows, a, a_step, out, out_row)
    elif kind == MASKS:
        draw_masks(_integers(a_at), line[5], out, columns)
    else:
        _integers(out_at)[0] += line[5]
    return True


@inlined
def _operand(line: Any, place: int, bases: Any, i: int, j: int) -> tuple[int, int, int]:
    own = line + _HEAD + place * _OPERAND
    return bases[own[0]] + own[1] + i * own[2] + j * own[3], own[4], own[5]


@inlined
def _map(
    kind: int, count: int, out: Any, a: Any, a_step: int, b: Any, b_step: int, c: Any, c_step: int
) -> None:
    x, y, z = splat(a[0], out), splat(b[0], out), splat(c[0], out)
    at = 0
    while at + lanes(out) <= count:
        x = load(a, at) if a_step else x
        y = load(b, at) if b_step else y
        z = load(c, at) if c_step else z
        store(out, at, _apply(kind, x, y, z))
        at += lanes(out)
    rest = count - at
    if rest:
        x = load(a, at, rest) if a_step else x
        y = load(b, at, rest) if b_step else y
        z = load(c, at, rest) if c_step else z
        store(out, at, _apply(kind, x, y, z), rest)


@inlined
def _apply(kind: int, x: Any, y: Any, z: Any) -> Any:
    if kind == COPY:
        return x
    if kind == ADD:
        return x + y
    if kind == SUB:
        return x - y
    if kind == MUL:
        return x * y
    if kind == DIV:
        return x / y
    if kind == FMA:
        return fma(x, y, z)
    if kind == LERP:
        return fma(z, y - x, x)
    if kind == MAX:
        return maximum(x, y)
    if kind == MIN:
        return -maximum(-x, -y)
    if kind == GATE:
        return where(y <= z, 0.0, x)
    if kind == ABS:
        return abs(x)
    if kind == SQRT:
        return _root(x)
    if kind == EXP:
        return exp(x)
    if kind == SIGMOID:
        return sigmoid(x)
    return tanh(x) if kind == TANH else _erf(x)


@inlined
def _reduce(kind: int, count: int, out: Any, row: Any) -> None:
    """Take a row into the result."""
    whole = count - count % lanes(row)
    if kind == ROW_SUM:
        sums = load(row, whole, count - whole)
        for at in range(0, whole, lanes(row)):
            sums += load(row, at)
        out[0] += total(sums)
    else:
        best = splat(out[0], row)
        for at in range(0, whole, lanes(row)):
            best = maximum(best, load(row, at))
        for at in range(whole, count):
            best = maximum(best, splat(row[at], row))
        out[0] = highest(best)


@inlined
def _erf(x: Any) -> Any:
    """Formula 7.1.26 of Abramowitz and Stegun, which is good enough only for float32."""
    t = 1.0 / fma(abs(x), 0.3275911, 1.0)
    series = fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741)
    size = 1.0 - fma(fma(series, t, -0.284496736), t, 0.254829592) * t * exp(-x * x)
    return where(x < 0.0, -size, size)


@intrinsic
def _root(_: Any, x: Any) -> Any:
    return emitted(x(x), lambda code, value: code.call("sqrt.{}", code.llvm, value))


@intrinsic
def _integers(_: Any, address: Any) -> Any:
    """A pointer to 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.intp), generate
