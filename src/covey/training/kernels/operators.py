"""Python's operators for the vectors, masks and pointers of `vectors`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from covey.training.kernels.vectors import Mask, Vector, lanewise

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def define_operators() -> None:
    """Teach them to Numba."""
    for name, instruction in _ARITHMETIC.items():
        _on_vectors(getattr(operator, name), _instruction(instruction))
        _on_vectors(getattr(operator, "i" + name), _instruction(instruction))
    for name, sign in _COMPARISONS.items():
        _on_vectors(getattr(operator, name), _comparison(sign), compares=True)
    _on_vectors(operator.neg, _instruction("fneg"))
    _on_vectors(abs, lambda code, value: code.call("fabs.{}", code.llvm, value))
    _on_pair("and_", Mask, Mask, ir.IRBuilder.and_)
    _on_pair("or_", Mask, Mask, ir.IRBuilder.or_)
    _on_pair("add", types.CPointer, types.Integer, lambda builder, at, n: builder.gep(at, [n]))


def _instruction(name: str) -> Callable[..., Any]:
    return lambda code, *values: getattr(code.builder, name)(*values)


def _comparison(sign: str) -> Callable[..., Any]:
    compare = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda code, a, b: compare(code.builder, sign, a, b)


def _on_vectors(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(*kinds: Any) -> Any:
        vectors = {kind for kind in kinds if not isinstance(kind, types.Number)}
        if len(vectors) == 1 and isinstance(vector := vectors.pop(), Vector):
            return Mask(vector.lanes) if compares else vector
        return None

    def lower(context: Any, builder: Any, given: Any, values: Any) -> Any:
        signature, generate = lanewise(given.return_type, given.args, emit)
        casts = zip(values, given.args, signature.args, strict=True)
        return generate(context, builder, signature, [context.cast(builder, *it) for it in casts])

    if function in (operator.neg, abs):
        type_callable(function)(lambda _: lambda a: result(a))
        lower_builtin(function, Vector)(lower)
        return
    type_callable(function)(lambda _: lambda a, b: result(a, b))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lower)


def _on_pair(name: str, left: Any, right: Any, emit: Callable[..., Any]) -> None:
    """The result is like the left operand."""

    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, left) and isinstance(b, right) else None

    def lower(context: Any, builder: Any, given: Any, values: Any) -> Any:
        a, b = values
        if right is types.Integer:  # or a narrow unsigned one could count as negative
            b = context.cast(builder, b, given.args[1], types.intp)
        return emit(builder, a, b)

    for function in (getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))):
        type_callable(function)(lambda _: result)
        lower_builtin(function, left, right)(lower)
