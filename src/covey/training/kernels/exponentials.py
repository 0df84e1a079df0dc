"""exp, sigmoid and tanh of a vector, to within a few roundings. NaN stays NaN."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from covey.training.kernels.vectors import Emitter, emitted

_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """Within a factor of 2 of the ends of the normal range, it is already 0 or infinite."""
    return emitted(x(x), _exp)


@intrinsic
def sigmoid(_: Any, x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""

    def emit(code: Emitter, x: Any) -> Any:
        one, builder = code.llvm(1.0), code.builder
        power, rest = _split(code, builder.fneg(x), _precision(code).maxexp)
        return builder.fdiv(one, code.fma(power, builder.fadd(rest, one), one))

    return emitted(x(x), emit)


@intrinsic
def tanh(_: Any, x: Any) -> Any:
    """From `exp(2x) - 1`, which keeps its precision near 0."""

    def emit(code: Emitter, x: Any) -> Any:
        builder = code.builder
        power, rest = _split(code, builder.fadd(x, x), 60)
        less_one = code.fma(power, rest, builder.fsub(power, code.llvm(1.0)))
        return builder.fdiv(less_one, builder.fadd(less_one, code.llvm(2.0)))

    return emitted(x(x), emit)


def _exp(code: Emitter, x: Any) -> Any:
    power, rest = _split(code, x, _precision(code).maxexp)
    return code.builder.fmul(power, code.builder.fadd(rest, code.llvm(1.0)))


def _split(code: Emitter, x: Any, most: int) -> tuple[Any, Any]:
    """`exp(x)` as `power * (1 + rest)`, where the power of 2 has an exponent of at most `most`."""
    builder, number, precision = code.builder, code.llvm, _precision(code)
    for sign, exponent in ((">", most), ("<", 1 - most)):
        bound = number(exponent * math.log(2))
        x = builder.select(builder.fcmp_ordered(sign, x, bound), bound, x)
    # Adding this rounds to a whole number, and leaves it, with its bias, in the lowest bits.
    shift = number(1.5 * 2**precision.nmant + precision.maxexp - 1)
    shifted = code.fma(x, number(1 / math.log(2)), shift)
    whole = builder.fsub(shifted, shift)
    x = code.fma(whole, number(-_LN2_LOW), code.fma(whole, number(-_LN2_HIGH), x))
    terms = 7 if precision.bits == 32 else 13
    series = number(1 / math.factorial(terms))
    for term in range(terms - 1, 0, -1):
        series = code.fma(series, x, number(1 / math.factorial(term)))
    bits = ir.VectorType(ir.IntType(precision.bits), code.lanes)
    power = builder.shl(builder.bitcast(shifted, bits), bits(precision.nmant))
    return builder.bitcast(power, number), builder.fmul(series, x)


def _precision(code: Emitter) -> Any:
    return np.finfo(np.float32 if code.llvm.element == ir.FloatType() else np.float64)
