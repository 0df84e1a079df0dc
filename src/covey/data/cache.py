"""Keep prepared arrays on disk, under a key made of their file's content and the settings."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO
from uuid import uuid4

import numpy as np
import safetensors.numpy
from platformdirs import user_cache_path
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from covey.files import PARTIAL, write_atomically

LARGEST = 10 << 30
_CHECKSUM = 16
_ALL_CODE = ("data/**/*.py", "signal/*.py")


class Cache:
    """A store that may forget: a missing, damaged or unwritable entry only costs time."""

    def __init__(
        self, settings: str, folder: str = "prepared", code: tuple[str, ...] = _ALL_CODE
    ) -> None:
        self._folder = Path(os.environ.get("COVEY_CACHE") or user_cache_path("covey")) / folder
        self._prefix = f"{_code_digest(code)} {np.__version__} {settings}"
        self._grew = False

    def get(self, digest: str) -> dict[str, np.ndarray] | None:
        """The arrays stored for this content, if any."""
        path = self._path(digest)
        with suppress(OSError):
            stored = path.read_bytes()
            if xxh3_128_digest(body := stored[_CHECKSUM:]) == stored[:_CHECKSUM]:
                path.touch()
                return safetensors.numpy.load(body)
        return None

    def put(self, digest: str, arrays: dict[str, np.ndarray]) -> None:
        """Store arrays, where only their owner can read them."""
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._path(digest), xxh3_128_digest(body) + body, durable=False)
            self._grew = True

    def file(self, digest: str) -> Path:
        """Where the entry lies that is too large to read whole, if `filling` has made it."""
        return self._path(digest).with_suffix(".bin")

    @contextmanager
    def filling(self, digest: str) -> Iterator[IO[bytes]]:
        """Write that entry piece by piece. It appears only once whole. Raises `OSError`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = self._folder / f".{uuid4().hex}{PARTIAL}"
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(self.file(digest))
            self._grew = True
        finally:
            partial.unlink(missing_ok=True)

    def trim(self, spare: float = 0) -> None:
        """Forget the least recently used entries beyond `LARGEST` bytes.

        Those used in the last `spare` seconds stay.
        """
        if not self._grew:
            return
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self._folder.iterdir()]
            total = 0
            for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total += stat.st_size
                if total > LARGEST and not (spare and time.time() - stat.st_mtime < spare):
                    path.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / xxh3_128_hexdigest(f"{self._prefix} {digest}".encode())


@cache
def _code_digest(patterns: tuple[str, ...]) -> str:
    """Changes whenever the code that prepares data does, so no entry outlives its meaning."""
    package = Path(__file__).parents[1]
    files = sorted(file for pattern in patterns for file in package.glob(pattern))
    return xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))
