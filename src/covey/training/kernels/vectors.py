"""A SIMD register as a Numba type, for loops that the compiler would not vectorise well.

A vector holds `lanes(memory)` floats. It has `+ - * /`, `abs` and comparisons, and a number beside
it stands for every lane. Comparisons give masks, which have `&` and `|`. *Memory* is an array or a
pointer, and is indexed flat, in elements, with no check of bounds. `pointer + n` moves a pointer.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

_ASKED = vars(config)["CPU_FEATURES"]  # empty for a generic CPU
_FEATURES = (get_host_cpu_features() if _ASKED is None else _ASKED).split(",")
BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
"""The width of a register."""
REGISTERS = 32 if BYTES == 64 or not any("sse" in it for it in _FEATURES) else 16

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """A register of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * BYTES // dtype.bitwidth
        element = ir.FloatType() if dtype == types.float32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, self.lanes)
        super().__init__(f"Vector({dtype})")


class Mask(types.Type):
    """A truth value for each lane."""

    def __init__(self, lanes: int) -> None:
        self.llvm = ir.VectorType(ir.IntType(1), lanes)
        super().__init__(f"Mask({lanes})")


@register_model(Vector)
@register_model(Mask)
class _InRegister(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.llvm)


class Emitter:
    """Writes LLVM instructions on vectors of one type."""

    def __init__(self, builder: Any, vector: Vector) -> None:
        self.builder, self.lanes, self.llvm = builder, vector.lanes, vector.llvm
        self.zero, self._size = vector.llvm(None), _I32(vector.dtype.bitwidth // 8)
        self._suffix = f"v{vector.lanes}f{vector.dtype.bitwidth}"

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call one of LLVM's own functions. `{}` in its name stands for the vector's type."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        name = "llvm." + name.format(self._suffix)
        declared = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(declared, arguments)

    def splat(self, value: Any) -> Any:
        """The value in every lane."""
        empty = ir.VectorType(value.type, self.lanes)(None)
        return self.shuffle(self.builder.insert_element(empty, value, _I32(0)), empty, [0])

    def shuffle(self, one: Any, other: Any, picks: list[int]) -> Any:
        """Lanes picked from both vectors, end to end. The picks repeat to fill a vector."""
        order = ir.VectorType(_I32, self.lanes)(picks * (self.lanes // len(picks)))
        return self.builder.shuffle_vector(one, other, order)

    def first(self, count: Any) -> Any:
        """The mask of the first `count` lanes."""
        lanes = ir.VectorType(_I32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", lanes, self.splat(self.builder.trunc(count, _I32)))

    def load(self, pointer: Any, at: Any, mask: Any = None) -> Any:
        """Lanes outside the mask are not read, and are zero."""
        address = self._address(pointer, at)
        if mask is None:
            return self.builder.load(address, align=self._size.constant)
        return self.call("masked.load.{}.p0", self.llvm, address, self._size, mask, self.zero)

    def store(self, pointer: Any, at: Any, value: Any, mask: Any = None) -> None:
        """Lanes outside the mask are not written."""
        address = self._address(pointer, at)
        if mask is None:
            self.builder.store(value, address, align=self._size.constant)
        else:
            self.call("masked.store.{}.p0", ir.VoidType(), value, address, self._size, mask)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        """`a * b + c`."""
        return self.call("fmuladd.{}", self.llvm, a, b, c)

    def _address(self, pointer: Any, at: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [at]), self.llvm.as_pointer())


def emitted(signature: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns. `emit` gets an `Emitter`, and the arguments with arrays as
    pointers, and `None` as it is.
    """
    dtype = next(kind.dtype for kind in signature.args if hasattr(kind, "dtype"))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def plain(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return None if kind == types.none else value

        result = emit(Emitter(builder, Vector(dtype)), *map(plain, signature.args, values))
        return context.get_dummy_value() if result is None else result

    return signature, generate


def lanewise(result: Any, kinds: Any, emit: Callable[..., Any]) -> Any:
    """As `emitted`, where numbers among the arguments become vectors. No result means a vector."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))
    kinds = [kind if isinstance(kind, Vector | Mask) else vector.dtype for kind in kinds]

    def spread(code: Emitter, *values: Any) -> Any:
        return emit(
            code, *(v if isinstance(v.type, ir.VectorType) else code.splat(v) for v in values)
        )

    return emitted((result or vector)(*kinds), spread)


def _count(kind: Any) -> Any:
    return types.intp if isinstance(kind, types.Integer) else types.none


@intrinsic
def lanes(_: Any, memory: Any) -> Any:
    """How many of these elements a vector holds."""
    return emitted(types.intp(memory), lambda code, _: _I64(code.lanes))


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """To an array's first element. It does not keep the array alive."""
    return emitted(types.CPointer(array.dtype)(array), lambda _, data: data)


@intrinsic
def pointer_at(_: Any, address: Any, like: Any) -> Any:
    """To elements like those of `like`, at an address such as a tensor's `data_ptr()`."""
    signature = types.CPointer(like.dtype)(types.intp, like)
    return emitted(
        signature, lambda code, at, _: code.builder.inttoptr(at, code.llvm.element.as_pointer())
    )


@intrinsic
def load(_: Any, memory: Any, at: Any, count: Any = None) -> Any:
    """The vector that starts at an index. With a `count`, the lanes from there on are zero."""

    def emit(code: Emitter, data: Any, at: Any, count: Any) -> Any:
        if count is None or BYTES > 16:  # narrower registers have no masked loads
            return code.load(data, at, count and code.first(count))
        result = cgutils.alloca_once(code.builder, code.llvm)
        _whole_or_part(code, count, lambda it: code.builder.store(code.load(data, at, it), result))
        return code.builder.load(result)

    return emitted(Vector(memory.dtype)(memory, types.intp, _count(count)), emit)


@intrinsic
def store(_: Any, memory: Any, at: Any, vector: Any, count: Any = None) -> Any:
    """Write a vector at an index, or only its first `count` lanes."""

    def emit(code: Emitter, data: Any, at: Any, value: Any, count: Any) -> None:
        _whole_or_part(code, count, lambda mask: code.store(data, at, value, mask))

    return emitted(types.none(memory, types.intp, Vector(memory.dtype), _count(count)), emit)


def _whole_or_part(code: Emitter, count: Any, emit: Callable[[Any], None]) -> None:
    """Do without a mask where that is possible. A masked store that misses the cache is slow."""
    if count is None:
        return emit(None)
    with code.builder.if_else(code.builder.icmp_signed(">=", count, _I64(code.lanes))) as branches:
        for branch, mask in zip(branches, (None, code.first), strict=True):
            with branch:
                emit(mask and mask(count))
    return None


@intrinsic
def prefetch(_: Any, memory: Any, at: Any) -> Any:
    """Start to bring an element into the second-level cache. It need not exist."""

    def emit(code: Emitter, data: Any, at: Any) -> None:
        address = code.builder.bitcast(code.builder.gep(data, [at]), cgutils.voidptr_t)
        code.call("prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return emitted(types.none(memory, types.intp), emit)


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    """A number in every lane, in the precision of `like`, which is memory or a vector."""
    return emitted(Vector(like.dtype)(like.dtype, like), lambda code, it, _: code.splat(it))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the CPU has it."""
    return lanewise(None, (a, b, c), Emitter.fma)


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Each lane from one or the other, of which at least one is a vector."""
    return lanewise(None, (mask, yes, no), lambda code, *values: code.builder.select(*values))
