"""Compile a hot loop with Numba, which importing this loads."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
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


class _Files(IndexDataCacheFile):
    """Names each entry's file after its key, which holds the types and the CPU.

    Numba takes the first free number. Two processes that save at once can both take it, and one's
    key then leads to the other's code.
    """

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(zlib.crc32(repr(key).encode()))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _Cache(FunctionCache):
    """A full disk, or an entry that a power cut damaged, only costs the time to compile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _Files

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
