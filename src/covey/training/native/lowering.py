"""The instructions for each ATen operation that has some."""

import math
from collections.abc import Callable
from typing import Any

import torch

from covey.training.native import machine as m
from covey.training.native.assembler import Assembler, Instruction, Operand, Unfit, simplified
from covey.training.native.twister import BITS
from covey.training.recording.operations import Operation, Slot


def lower(operation: Operation, code: Assembler) -> list[Instruction] | None:
    """The operation as instructions, or `None` if it is left to torch."""
    function, named = operation.function, operation.arguments
    name = function.overloadpacket.__name__
    plain = named.get("rounding_mode") is None and "out" not in named
    if not (plain and function.namespace == "aten" and len(operation.results) == 1):
        return None
    (out,), code.instructions = operation.results, []
    if out is None:
        return None
    try:
        if name in _UNFILLED:
            return []
        if name == "add_" and out.dtype == torch.int64 and not out.shape:
            _count(code, out, **named)
        elif name in _SPECIAL:
            _SPECIAL[name](code, out, **named)
        elif rule := _ELEMENTWISE.get(name.removesuffix("_")):
            kind, *inputs = rule(**named)
            if kind == m.ERF and code.dtype != torch.float32:
                raise Unfit
            code.map(kind, out.shape, *(code.operand(it, out.shape) for it in (out, *inputs)))
        else:
            return None
    except Unfit:
        return None
    return code.instructions


def _add(self: Any, other: Any, alpha: float = 1) -> tuple[Any, ...]:
    return (m.ADD, self, other) if alpha == 1 else (m.FMA, other, alpha, self)


def _subtract(self: Any, other: Any, alpha: float = 1) -> tuple[Any, ...]:
    return (m.SUB, self, other) if alpha == 1 else (m.FMA, other, -alpha, self)


def _add_product(self: Any, tensor1: Any, tensor2: Any, value: float = 1) -> tuple[Any, ...]:
    if value != 1:
        raise Unfit
    return m.FMA, tensor1, tensor2, self


def _taking(kind: int, *keys: str) -> Callable[..., tuple[Any, ...]]:
    return lambda **named: (kind, *(named[key] for key in keys))


def _filling(value: float) -> Callable[..., tuple[Any, ...]]:
    return lambda **_: (m.COPY, value)


_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_UNARY = {"abs": m.ABS, "sqrt": m.SQRT, "exp": m.EXP, "log": m.LOG, "erf": m.ERF, "tanh": m.TANH}
_ELEMENTWISE: dict[str, Callable[..., tuple[Any, ...]]] = {
    **{name: _taking(kind, "self") for name, kind in (_UNARY | {"sigmoid": m.SIGMOID}).items()},
    **dict.fromkeys(["clone", "contiguous", "_to_copy"], _taking(m.COPY, "self")),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], _filling(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _filling(1)),
    **dict.fromkeys(["full", "full_like", "new_full"], _taking(m.COPY, "fill_value")),
    "fill": _taking(m.COPY, "value"),
    "copy": _taking(m.COPY, "src"),
    "add": _add,
    "sub": _subtract,
    "rsub": lambda self, other, alpha=1: _subtract(other, self, alpha),
    "mul": _taking(m.MUL, "self", "other"),
    "div": _taking(m.DIV, "self", "other"),
    "neg": lambda self: (m.MUL, self, -1),
    "reciprocal": lambda self: (m.DIV, 1, self),
    "addcmul": _add_product,
    "lerp": _taking(m.LERP, "self", "end", "weight"),
    "relu": lambda self: (m.MAX, self, 0),
    "maximum": _taking(m.MAX, "self", "other"),
    "minimum": _taking(m.MIN, "self", "other"),
    "clamp_min": _taking(m.MAX, "self", "min"),
    "clamp_max": _taking(m.MIN, "self", "max"),
    "threshold_backward": _taking(m.GATE, "grad_output", "self", "threshold"),
}


def _count(code: Assembler, out: Slot, self: Slot, other: Any, alpha: int = 1) -> None:
    if not isinstance(other, int):
        raise Unfit
    code.emit(m.COUNT, (), code.operand(out, (), index=True), number=other * alpha)


def _reducing(summing: bool) -> Callable[..., None]:
    def reduce(
        code: Assembler, out: Slot, self: Slot, dim: Any = (), keepdim: bool = False, **_: Any
    ) -> None:
        result, start = code.operand(out, out.shape), 0 if summing else -math.inf
        code.map(m.COPY, out.shape, result, code.operand(start, out.shape))
        strides = list(result.strides)
        if not keepdim:
            for axis in sorted({a % max(1, self.ndim) for a in dim or range(self.ndim)}):
                strides.insert(axis, 0)
        result = result._replace(strides=strides[: self.ndim])
        code.reduce(summing, self.shape, result, code.operand(self, self.shape))

    return reduce


def _product(code: Assembler, out: Slot, self: Slot, mat2: Slot, **_: Any) -> None:
    sizes = (*(self.shape[:-2] or [1]), *self.shape[-2:], mat2.shape[-1])
    code.multiply(sizes, *(code.operand(it, sizes[1:]) for it in (out, self, mat2)))


def _indexed(code: Assembler, kind: int, table: Slot, dim: int, index: Slot, other: Slot) -> None:
    """`table` moves along `dim` by the indices, and `other` with them."""
    if not table.ndim == index.ndim == other.ndim > 0:
        raise Unfit
    whole, part = code.operand(table, index.shape), code.operand(other, index.shape)
    strides = list(whole.strides)
    stride, strides[dim] = strides[dim], 0
    pair = [part, whole._replace(strides=strides)][:: 1 if kind == m.GATHER else -1]
    indices = code.operand(index, index.shape, index=True)
    code.emit(kind, index.shape, *pair, indices, number=table.shape[dim], stride=stride)


def _gather(code: Assembler, out: Slot, self: Slot, dim: int, index: Slot, **_: Any) -> None:
    _indexed(code, m.GATHER, self, dim, index, out)


def _scatter(code: Assembler, out: Slot, self: Slot, dim: int, index: Slot, src: Slot) -> None:
    _indexed(code, m.SCATTER, out, dim, index, src)


def _masks(code: Assembler, out: Slot, self: Slot, p: Any = 0.5, generator: Any = None) -> None:
    """Torch fills a tensor in the order that it lies in memory."""
    sizes, (masks,) = simplified(out.shape, [code.operand(out, out.shape)])
    if generator is not None or isinstance(p, Slot) or list(masks.strides) != [1]:
        raise Unfit
    stream = Operand(code.stream, 0, [0], 8)
    code.emit(m.MASKS, sizes, masks, stream, number=math.ceil(p * 2**BITS))


_SPECIAL: dict[str, Callable[..., None]] = {
    "sum": _reducing(summing=True),
    "amax": _reducing(summing=False),
    "mm": _product,
    "bmm": _product,
    "gather": _gather,
    "scatter_add_": _scatter,
    "bernoulli_": _masks,
}
