"""Counted loops, for the kernels that are written as LLVM instructions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INDEX = ir.IntType(64)


def counter(builder: Any) -> Any:
    """A loop's variable, at 0."""
    return cgutils.alloca_once_value(builder, INDEX(0))


@contextmanager
def loop(builder: Any, variable: Any, stop: Any, step: int, whole: bool = False) -> Iterator[Any]:
    """Count on towards `stop`. With `whole`, only while a whole step fits."""
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.load(variable)
    reach = builder.add(index, INDEX(step if whole else 1), flags=["nsw"])
    builder.cbranch(builder.icmp_signed("<=", reach, stop), body, end)
    builder.position_at_end(body)
    yield index
    builder.store(builder.add(index, INDEX(step), flags=["nsw"]), variable)
    # Unrolling gains nothing here, and doubles the time to compile.
    hints = ir.values.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    hints.operands = (hints, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    builder.branch(test).set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


def least(builder: Any, a: Any, b: Any) -> Any:
    """The lesser of two indices."""
    return builder.select(builder.icmp_signed("<", a, b), a, b)
