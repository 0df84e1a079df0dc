"""From a probability for each window to one event for each thing that happened."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np


class Detection(NamedTuple):
    """A class by its index, its mean probability, and the seconds that the evidence spans."""

    label: int
    confidence: float
    start: float
    end: float


class Votes:
    """Raises a class when its mean probability over the last few windows reaches a level.

    It is raised again only after that mean has lapsed, and by windows that share no reading with
    those that raised it before.
    """

    def __init__(self, levels: Mapping[int, float], votes: int, window: float) -> None:
        self._levels, self._votes, self._window = levels, votes, window
        self._recent = deque[tuple[float, np.ndarray]](maxlen=votes)
        self._raised: set[int] = set()
        self._until = dict.fromkeys(levels, -np.inf)

    def add(self, end: float, probabilities: np.ndarray) -> Iterator[Detection]:
        """Count a window. Until there are enough, the missing ones count against every class."""
        self._recent.append((end, probabilities))
        yield from self._decide(self._votes)

    def conclude(self) -> Iterator[Detection]:
        """Judge a stretch that is too short for a full vote by the windows that it has."""
        if 0 < len(self._recent) < self._votes:
            yield from self._decide(len(self._recent))

    def close(self) -> Iterator[Detection]:
        """End a stretch."""
        yield from self.conclude()
        self._recent.clear()

    def forget(self) -> None:
        """After an outage, a class is news again even if it was the last one seen before."""
        self._raised.clear()

    def _decide(self, voters: int) -> Iterator[Detection]:
        ends, chances = (np.array(column) for column in zip(*self._recent, strict=True))
        starts = ends - self._window
        for label, level in self._levels.items():
            new = starts >= self._until[label] - 1e-6
            if chances[:, label].sum() / voters < level:
                self._raised.discard(label)
            elif label not in self._raised and chances[new, label].sum() / voters >= level:
                self._raised.add(label)
                self._until[label] = end = float(ends[-1])
                yield Detection(
                    label, float(chances[new, label].mean()), float(starts[new][0]), end
                )
