"""Compile a hot loop with Numba, which importing this loads."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiler(**options: Any) -> Callable[[Kernel], Kernel]:
    """A decorator like `numba.njit(cache=True)`, which fails where it cannot write its cache."""

    def compiled(function: Kernel) -> Kernel:
        dispatcher: Any = numba.njit(error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # neither the install nor the user's home can be written
            dispatcher._cache = _Cache(function)
        return dispatcher

    return compiled


class _Cache(FunctionCache):  # type: ignore[misc]
    """A full disk, or an entry that a power cut damaged, only costs the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # unpickling may raise anything
            return super().load_overload(signature, context)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, data)
