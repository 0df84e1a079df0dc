"""A crowd's data waits in a temporary file, when each round needs little of it.

Memory then holds a few numbers for each client, and no copy of arrays that the caller still has.
The file has no name, so no other process reads it, and it goes when this one ends.
"""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import numpy as np

from covey.data.deferred import Deferred
from covey.data.samples import ClientData, Inputs, Samples, join
from covey.files import naming
from covey.models.network import Network
from covey.models.state import Tensors
from covey.training.batches import Rows, encode

Packed = dict[str, tuple[int, bytes]]
"""One client's samples by split, each with their number."""

_SMALL = 1 << 14  # bytes of an array, below which NumPy's own pickling is mostly overhead


def pack(data: ClientData) -> Packed:
    """With this protocol, arrays come back writable, so torch need not copy them."""
    packed = {}
    for split, it in data.items():
        x = {key: _plain(array) for key, array in cast(Inputs, it.x).items()}
        packed[split] = len(it), pickle.dumps((x, *map(_plain, (it.y, it.recording, it.loads))), 4)
    return packed


def unpack(packed: bytes) -> Samples:
    """One split's samples."""
    x, *rest = pickle.loads(packed)
    return Samples({key: _array(it) for key, it in x.items()}, *map(_array, rest))


def _plain(it: np.ndarray | None) -> object:
    if it is None or it.nbytes > _SMALL or it.dtype.kind not in "fiubU" or it.flags.fnc:
        return it
    return it.shape, it.dtype.str, it.tobytes()


def _array(it: Any) -> Any:
    return np.ndarray(it[0], it[1], bytearray(it[2])) if isinstance(it, tuple) else it


class Shelf:
    """The file."""

    def __init__(self) -> None:
        self._file, self._end = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        self._sizes: dict[object, dict[str, int]] = {}
        weakref.finalize(self, self._file.close)

    def stock(self, clients: Mapping[str, Packed]) -> dict[str, ClientData]:
        """Store some clients' data, and return what stands in for it."""
        self._file.seek(self._end)
        place = Path(tempfile.gettempdir())
        with naming(place), open(self._file.fileno(), "wb", closefd=False) as buffered:
            buffered.writelines(part for own in clients.values() for _, part in own.values())
        shelved = {}
        for name, own in clients.items():
            edges = tuple(accumulate((len(part) for _, part in own.values()), initial=self._end))
            counts = {split: count for split, (count, _) in own.items()}
            counts, self._end = self._sizes.setdefault(tuple(counts.items()), counts), edges[-1]
            shelved[name] = cast(ClientData, Shelved(self, counts, edges))
        return shelved

    def read(self, start: int, stop: int) -> Samples:
        """The samples that lie there."""
        self._file.seek(start)
        return unpack(self._file.read(stop - start))


class Shelved(Deferred):
    """One client's data. A split is read each time that it is asked for."""

    __slots__ = ("_edges", "_shelf", "_sizes")

    def __init__(self, shelf: Shelf, sizes: dict[str, int], edges: tuple[int, ...]) -> None:
        self._shelf, self._sizes, self._edges = shelf, sizes, edges

    def sizes(self) -> Mapping[str, int]:
        """The number of samples in each split."""
        return self._sizes

    def __getitem__(self, split: str) -> Samples:
        if split not in self._sizes:
            raise KeyError(split)
        place = [*self._sizes].index(split)
        return self._shelf.read(*self._edges[place : place + 2])


class ShelvedRows(Rows):
    """A shelved client's training rows, which are held only while it is `in_use`."""

    def __init__(self, data: Shelved, network: Network) -> None:
        self.data, self.network, self._count = data, network, data.sizes()["train"]
        self.held: Tensors | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def columns(self) -> Tensors:  # type: ignore[override]
        """Those that are held, or else freshly read."""
        return self.held or encode(self.data["train"], self.network).columns


@contextmanager
def in_use(cohort: Iterable[Rows]) -> Iterator[None]:
    """Read and encode a cohort's shelved rows in one go."""
    if shelved := [rows for rows in cohort if isinstance(rows, ShelvedRows)]:
        joined = encode(join([rows.data["train"] for rows in shelved]), shelved[0].network)
        counts = list(map(len, shelved))
        parts = zip(*(column.split(counts) for column in joined.columns.values()), strict=True)
        for rows, own in zip(shelved, parts, strict=True):
            rows.held = dict(zip(joined.columns, own, strict=True))
    try:
        yield
    finally:
        for rows in shelved:
            rows.held = None
