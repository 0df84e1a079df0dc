"""Images that stay as bytes, on disk or in memory, until a batch needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covey.data.samples import Inputs, OnDemand
from covey.errors import CoveyError
from covey.statistics.holdings import Layout

Store = Path | np.ndarray
"""A file of uint8 images end to end, or an array of them."""


@dataclass(frozen=True)
class PixelRows:
    """Some images of some stores.

    Attributes:
        items: For each row, its store, its place there, and a digest of its content.
    """

    stores: Sequence[Store]
    items: np.ndarray
    shape: tuple[int, int, int]

    def fetch(self, rows: np.ndarray) -> Inputs:
        """Read some rows now."""
        items, x = self.items[rows], np.empty((len(rows), *self.shape), np.uint8)
        for number in np.unique(items[:, 0]).tolist():
            own = np.flatnonzero(items[:, 0] == number)
            if isinstance(store := self.stores[number], np.ndarray):
                x[own] = store[items[own, 1]]
            else:
                _read(store, items[own, 1].tolist(), [x[row] for row in own])
        return {"x": x}

    def select(self, rows: np.ndarray) -> "PixelRows":
        """Some rows, still unread."""
        return replace(self, items=self.items[rows])

    def join(self, others: Sequence[OnDemand]) -> "PixelRows":
        """These rows followed by the others'."""
        stores, items = list(self.stores), [self.items]
        for other in others:
            assert isinstance(other, PixelRows)
            shared = other.stores is self.stores
            items.append(other.items + np.array([0 if shared else len(stores), 0, 0]))
            stores += [] if shared else other.stores
        return PixelRows(stores, np.concatenate(items), self.shape)

    def layouts(self) -> dict[str, Layout]:
        """What one row looks like."""
        return {"x": Layout(list(self.shape), "float")}

    def digest(self) -> bytes:
        """A fingerprint of the rows, wherever they are kept."""
        return self.items[:, 2].tobytes()


def _read(path: Path, places: list[int], images: list[np.ndarray]) -> None:
    """Plain reads, since mapped pages would count towards a small device's memory."""
    try:
        with path.open("rb", buffering=0) as file:
            for place, image in zip(places, images, strict=True):
                file.seek(place * image.nbytes)
                if file.readinto(image.data) != image.nbytes:
                    raise OSError
    except OSError:
        raise CoveyError(
            f"The cache of images, {path}, was removed or changed. Go on with --resume."
        ) from None
