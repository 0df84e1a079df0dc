"""A crowd's data waits in a temporary file, when each round needs little of it.

Memory then holds a few numbers for each client, and no copy of arrays that the caller still has.
The file has no name, so no other process reads it, and it goes when this one ends.
"""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from covey.data.samples import ClientData, Samples, join
from covey.files import naming
from covey.models.network import Network
from covey.models.state import Tensors
from covey.training.batches import Rows, encode

Packed = dict[str, bytes]
"""One client's samples by split."""


def pack(data: ClientData) -> Packed:
    """With this protocol, arrays come back writable, so torch need not copy them."""
    return {k: pickle.dumps((it.x, it.y, it.recording, it.loads), 4) for k, it in data.items()}


def unpack(packed: bytes) -> Samples:
    """One split's samples."""
    return Samples(*pickle.loads(packed))


class Shelf:
    """The file."""

    def __init__(self) -> None:
        self._file, self._end = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        self._splits: dict[tuple[str, ...], tuple[str, ...]] = {}
        weakref.finalize(self, self._file.close)

    def stock(self, clients: Mapping[str, Packed]) -> dict[str, ClientData]:
        """Store some clients' data, and return what stands in for it."""
        self._file.seek(self._end)
        place = Path(tempfile.gettempdir())
        with naming(place), open(self._file.fileno(), "wb", closefd=False) as buffered:
            buffered.writelines(part for own in clients.values() for part in own.values())
        shelved = {}
        for name, own in clients.items():
            edges = [self._end]
            for part in own.values():
                edges.append(edges[-1] + len(part))
            splits, self._end = self._splits.setdefault(tuple(own), tuple(own)), edges[-1]
            shelved[name] = cast(ClientData, Shelved(self, splits, tuple(edges)))
        return shelved

    def read(self, start: int, stop: int) -> Samples:
        """The samples that lie there."""
        self._file.seek(start)
        return unpack(self._file.read(stop - start))


class Shelved(Mapping[str, Samples]):
    """One client's data. A split is read each time that it is asked for."""

    __slots__ = ("_edges", "_shelf", "_splits")

    def __init__(self, shelf: Shelf, splits: tuple[str, ...], edges: tuple[int, ...]) -> None:
        self._shelf, self._splits, self._edges = shelf, splits, edges

    def __getitem__(self, split: str) -> Samples:
        if split not in self._splits:
            raise KeyError(split)
        place = self._splits.index(split)
        return self._shelf.read(*self._edges[place : place + 2])

    def __contains__(self, split: object) -> bool:
        return split in self._splits

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)


class ShelvedRows(Rows):
    """A shelved client's training rows, which are held only while it is `in_use`."""

    def __init__(self, data: Mapping[str, Samples], network: Network) -> None:
        self.data, self.network, self._count = data, network, len(data["train"])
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
