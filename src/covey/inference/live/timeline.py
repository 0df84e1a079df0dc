"""Put a stream's readings in time order, and tell where one stretch ends and the next begins."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

Part = tuple[np.ndarray, np.ndarray]
"""Seconds since the stream's first reading, in the order of arrival, and the readings."""

_STEADY = 24  # readings on a new clock before it is believed; stale packets come in shorter runs


class Readings(NamedTuple):
    """Some readings in order, without a gap.

    Attributes:
        times: Seconds on the sensor's clock, which is made to run on through a restart.
        fresh: Whether they begin a stretch, as against continuing the readings before.
    """

    times: np.ndarray
    values: np.ndarray
    fresh: bool


class Timeline:
    """Holds back readings that do not fit, until they prove to be stale, a gap or a restart."""

    def __init__(self, max_gap: float) -> None:
        self._max_gap, self._offset = max_gap, 0.0
        self._latest: float | None = None
        self._shape: tuple[int, ...] = ()
        self._unbroken = False
        self._held: list[tuple[float, np.ndarray]] = []

    def add(self, times: np.ndarray, values: np.ndarray) -> Iterator[Readings]:
        """The readings that are now in place. How they were parted on the way has no effect."""
        if self._shape != values.shape[1:]:  # other antennas, so nothing carries on
            self._shape, self._held, self._unbroken = values.shape[1:], [], False
        at = 0
        while at < len(times):
            time = float(times[at])
            if self._latest is None or self._follows(time, self._latest):
                steps = np.diff(times[at:], append=-np.inf)
                end = at + 1 + int(((steps < 0) | (steps > self._max_gap)).argmax())
                yield Readings(times[at:end] + self._offset, values[at:end], not self._unbroken)
                self._latest, self._held, self._unbroken, at = float(times[end - 1]), [], True, end
                continue
            if self._held and not self._follows(time, self._held[-1][0]):
                self._held = []
            self._held.append((time, values[at]))
            at += 1
            if len(self._held) == _STEADY:
                yield from self.release()

    def release(self) -> Iterator[Readings]:
        """Believe the held readings' clock."""
        if not self._held or self._latest is None:
            return
        times, values = (np.array(column) for column in zip(*self._held, strict=True))
        if times[0] < self._latest:  # a restart, which took a time that is not known
            self._offset += self._latest + self._max_gap - times[0]
        self._latest, self._held, self._unbroken = float(times[-1]), [], True
        yield Readings(times + self._offset, values, fresh=True)

    def _follows(self, time: float, earlier: float) -> bool:
        return 0 <= time - earlier <= self._max_gap
