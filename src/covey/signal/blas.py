"""Keep NumPy's linear algebra on the calling thread.

A window's matrices are tiny, yet OpenBLAS shares them among threads that spin as they wait. On a
busy machine a capture then takes thirty times as long.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np  # noqa: F401  (it loads the library that is looked for below)
from threadpoolctl import ThreadpoolController

# Looked for now, since a search while another thread loads a library can deadlock.
_libraries = ThreadpoolController().select(user_api="blas")
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last thread has left."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries.limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
