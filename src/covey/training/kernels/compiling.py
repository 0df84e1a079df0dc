"""How the kernels are compiled, and kept on disk for the next run."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba.core.types import CompileResultWAP
from numba.extending import register_jitable

from covey.compiling import compiler
from covey.training.kernels.operators import define_operators

Function = TypeVar("Function", bound=Callable[..., Any])

define_operators()
_CALLBACKS: list[object] = []  # which own their code


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    Numba's cache notices changes only to the function's own file. It goes by name too, so the name
    gains a checksum of the files that this one draws on.
    """
    function.__qualname__ += f"_{_checksum(function.__module__):x}"
    return compiler(nogil=True, no_cfunc_wrapper=True)(function)


def callback(function: Callable[..., Any], signature: Any) -> int:
    """Compile a function that other compiled code calls, and return its address."""
    name, checksum = function.__name__, _checksum(function.__module__)
    function.__qualname__ = f"{name}_{checksum:x}"
    compiled: Any = compiler(no_cpython_wrapper=True)(function)
    _CALLBACKS.append(found := CompileResultWAP(compiled.get_compile_result(signature)))
    return int(found.__wrapper_address__())


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


@cache
def _checksum(module: str) -> int:
    own = vars(sys.modules[module])
    homes = {str(getattr(value, "__module__", "")) for value in own.values()} - {module}
    used = [_checksum(home) for home in sorted(homes) if home.startswith("covey.")]
    return zlib.crc32(Path(own["__file__"]).read_bytes(), sum(used))
