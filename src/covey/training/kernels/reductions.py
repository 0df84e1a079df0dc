"""The larger of two vectors, and the sum or the largest of one vector's lanes."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from covey.training.kernels.vectors import Emitter, emitted, lanewise


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """A NaN in either is kept, as torch keeps it."""
    return lanewise(None, (a, b), _larger)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _by_halves(vector, lambda code, a, b: code.builder.fadd(a, b))


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """The largest lane, or any NaN."""
    return _by_halves(vector, _larger)


def _larger(code: Emitter, a: Any, b: Any) -> Any:
    builder = code.builder
    wins = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
    return builder.select(wins, a, b)


def _by_halves(vector: Any, join: Callable[[Emitter, Any, Any], Any]) -> Any:
    def emit(code: Emitter, value: Any) -> Any:
        for half in (code.lanes >> level for level in range(1, code.lanes.bit_length())):
            value = join(code, value, code.shuffle(value, value, [*range(half, 2 * half)]))
        return code.builder.extract_element(value, cgutils.int32_t(0))

    return emitted(vector.dtype(vector), emit)
