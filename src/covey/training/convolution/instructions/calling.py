"""Run a list of instructions, each a call of a compiled function by its address.

Each function is compiled when first needed, and takes the same arguments: pointers to floats,
pointers to integers, integers, and one real number. The tiny instructions of a whole step could not
afford these calls, and have `native.machine`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covey.training.kernels.compiling import callback, kernel
from covey.training.kernels.vectors import BYTES

Instruction = Callable[[Any, Any, Any, float], None]

REAL, FLOATS, TABLES, NUMBERS, WIDTH = 1, 2, 8, 12, 21
"""Where each part of a line starts, after the function's address, and where the line ends."""


@cache
def address(function: Instruction, itemsize: int) -> int:
    """Of the function, compiled for floats of this size."""
    to, number = types.CPointer, types.float32 if itemsize == 4 else types.float64
    kinds = to(to(number)), to(to(types.int64)), to(types.int64), types.float64
    return callback(function, types.none(*kinds))


@kernel
def run(table: np.ndarray, bases: np.ndarray, line: np.ndarray) -> None:
    """The table gives each entry of each line as the index of a base address, and an offset.

    The second base is scratch memory, and is first moved on to where a vector may start.
    """
    bases[1] += -bases[1] % BYTES
    for number in range(len(table)):
        for place in range(WIDTH):
            line[place] = bases[table[number, place, 0]] + table[number, place, 1]
        _call(line)


@intrinsic
def _call(_: Any, line: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(line)(context, builder, values[0]).data
        real, *parts = (
            builder.gep(data, [ir.IntType(64)(at)]) for at in (REAL, FLOATS, TABLES, NUMBERS)
        )
        arguments = [*parts, builder.bitcast(builder.load(real), ir.DoubleType())]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(builder.load(data), kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return types.none(line), generate
