"""Strided memory with named axes, known before any of it exists."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from covey.training.kernels.axes import Axis


class View(NamedTuple):
    """Each axis has a letter. `memory` numbers a base address, and the rest is in elements."""

    memory: int
    offset: int
    sizes: dict[str, int]
    strides: dict[str, int]
    of_bytes: bool = False
    """Whether its elements are bytes, and not floats."""

    @property
    def order(self) -> str:
        """The axes, from the outermost in memory."""
        return "".join(sorted(self.strides, key=lambda name: -self.strides[name]))

    def part(self, **spans: range) -> "View":
        """Only these indices."""
        moved = sum(span.start * self.strides[name] for name, span in spans.items())
        sizes = self.sizes | {name: len(span) for name, span in spans.items()}
        return self._replace(offset=self.offset + moved, sizes=sizes)

    def renamed(self, old: str, new: str) -> "View":
        """With another letter for one axis."""
        sizes, strides = (
            {new if name == old else name: it for name, it in each.items()}
            for each in (self.sizes, self.strides)
        )
        return self._replace(sizes=sizes, strides=strides)

    def lies_like(self, other: "View") -> bool:
        """Whether the strides that matter are the same."""
        return all(self.strides[k] == other.strides[k] for k, n in self.sizes.items() if n > 1)


def packed(order: str, sizes: dict[str, int], lanes: int = 1) -> tuple[dict[str, int], int]:
    """Strides for axes in this order, with the last in whole vectors, and the elements in all."""
    strides, count = {}, 1
    for name in reversed(order):
        strides[name], count = count, count * sizes[name]
        count += -count % lanes
    return dict(reversed(strides.items())), count


@lru_cache(256)
def offsets(*axes: Axis) -> np.ndarray:
    """A pair of offsets for each combination of indices along the axes."""
    pairs = np.zeros((1, 2), np.int64)
    for size, *strides in reversed(axes):
        pairs = (np.outer(np.arange(size), strides)[:, None] + pairs).reshape(-1, 2)
    return pairs
