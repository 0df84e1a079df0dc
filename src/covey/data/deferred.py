"""A crowd's data, whose arrays are made only when a split is asked for.

Otherwise each client costs some kilobytes of objects, and a partition copies all the data.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from covey.data.samples import ClientData, Samples

CROWD = 5000
"""So many clients are a crowd."""


class Deferred(Mapping[str, Samples]):
    """Stands in for one client's `ClientData`, all of it arrays."""

    __slots__ = ()

    @abstractmethod
    def sizes(self) -> Mapping[str, int]:
        """The number of samples in each split."""

    def __contains__(self, split: object) -> bool:
        return split in self.sizes()

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes())

    def __len__(self) -> int:
        return len(self.sizes())


class _Selection(Deferred):
    __slots__ = ("_rows", "_source")

    def __init__(
        self, source: Samples | ClientData, rows: Mapping[str, np.ndarray | range]
    ) -> None:
        self._source, self._rows = source, rows

    def sizes(self) -> Mapping[str, int]:
        return {split: len(rows) for split, rows in self._rows.items()}

    def __getitem__(self, split: str) -> Samples:
        rows, source = self._rows[split], self._source
        return (source if isinstance(source, Samples) else source[split]).select(rows)

    def __reduce__(self) -> tuple[type, tuple[ClientData]]:
        """Another process gets these rows alone."""
        return dict, (dict(self),)


def selection(source: Samples | ClientData, rows: Mapping[str, np.ndarray | range]) -> ClientData:
    """Each split's `rows`, out of one set of samples or out of that split's own."""
    chosen = _Selection(source, rows)
    arrays = isinstance(source.x, dict) if isinstance(source, Samples) else arrays_only(source)
    return cast(ClientData, chosen) if arrays else dict(chosen)


def sizes(data: ClientData) -> Mapping[str, int]:
    """The number of samples in each split, for which none is made."""
    return data.sizes() if isinstance(data, Deferred) else {k: len(it) for k, it in data.items()}


def arrays_only(data: ClientData) -> bool:
    """Whether none of it is read on demand."""
    return isinstance(data, Deferred) or all(isinstance(it.x, dict) for it in data.values())
