"""Compile a hot loop with Numba, which importing this loads."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiler(**options: Any) -> Callable[[Kernel], Kernel]:
    """A decorator like `numba.njit(cache=True)`, which fails where it cannot write its cache."""

    def compiled(function: Kernel) -> Kernel:
        dispatcher: Any = numba.njit(error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # neither the install nor the user's home can be written
            dispatcher._cache = _Cache(function)
        return dispatcher

    return compiled


class _Cache(FunctionCache):
    """A full disk, or an entry that a power cut damaged, only costs the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first imports all that compiling needs, which takes 0.4 s. Loaded code
        # needs none of it, unless it hashes or runs in parallel.
        rtsys.initialize(context)
        with suppress(Exception):  # unpickling may raise anything
            return self._load_overload(signature, context)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, data)
