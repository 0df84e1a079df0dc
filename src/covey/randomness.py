"""All randomness derives from the seed and from what it is for, never from a shared stream."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit number fixed by the seed and a purpose such as `("order", round, client)`."""
    return int.from_bytes(_digest("\0".join(map(str, (seed, *purpose))))) >> 1


def derive_each(seed: int, purpose: str, names: Iterable[str]) -> np.ndarray:
    """`derive(seed, purpose, name)` for many names.

    >>> derive_each(7, "test", ["a", "b"]).tolist() == [derive(7, "test", it) for it in "ab"]
    True
    """
    digests = b"".join([_digest(f"{seed}\0{purpose}\0{name}") for name in names])
    return (np.frombuffer(digests, ">u8") >> 1).astype(np.int64)


def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogateescape"), digest_size=8).digest()


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """A NumPy generator for one purpose."""
    return np.random.Generator(np.random.PCG64(derive(seed, *purpose)))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators, which a user's code may draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def global_states() -> tuple[object, ...]:
    """A value that changes whenever either of those generators is drawn from."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]
