"""Put a stream's readings on one clock, as training did with a whole file's."""

from collections.abc import Iterator, Sequence

import numpy as np

from covey.data.wearables.fusion import fuse
from covey.data.wearables.streams import streams_of_table
from covey.errors import UnreadableError
from covey.experiment.signal_settings import Signal
from covey.inference.live.timeline import Part

_CONTEXT, _MOST_HELD = 128, 1 << 16  # rows
_FEWEST_KEPT = 3  # readings of each channel, however slow
_ROUNDING = 1e-7  # seconds


class Fuser:
    """Spreads repeated stamps, smooths a fast sensor, and fills in between a slow one's readings.

    All look a little ahead and behind, so the latest rows wait, and earlier ones are kept.
    """

    def __init__(self, signal: Signal, columns: Sequence[str]) -> None:
        self._signal, self._columns, self._begun = signal, columns, False
        self._times, self._values = np.empty(0), np.empty((0, len(columns)), np.float32)
        self._sent = -np.inf

    def add(self, times: np.ndarray, values: np.ndarray) -> Iterator[Part]:
        """Take more rows, with NaN for blanks. A channel's clock going back begins a new run."""
        times, values = np.r_[self._times, times], np.concatenate([self._values, values])
        each = [np.flatnonzero(filled) for filled in ~np.isnan(values.T)]
        cuts = np.unique(np.concatenate([rows[1:][np.diff(times[rows]) < 0] for rows in each]))
        runs = list(zip(np.split(times, cuts), np.split(values, cuts), strict=True))
        for at, run in enumerate(runs, 1):
            self._times, self._values = run
            if (ended := at < len(runs) or len(run[0]) > _MOST_HELD) or len(run[0]) >= _CONTEXT:
                yield from self.release(everything=ended)

    def blank_column(self) -> str | None:
        """One that has no reading in the rows at hand."""
        blank = np.isnan(self._values).all(axis=0) & bool(len(self._values))
        return self._columns[int(blank.argmax())] if blank.any() else None

    def release(self, everything: bool) -> Iterator[Part]:
        """The readings that no later row can change, or else all."""
        each = [self._times[filled] for filled in ~np.isnan(self._values.T)]
        until = np.inf if everything else min(map(self._settled, each)) - _ROUNDING
        if until > self._sent:
            times, values = self._fused()
            if (new := (self._sent <= times) & (times < until)).any():
                yield times[new], values[new]
            self._sent = until
        if everything:
            self._times, self._values, self._sent = self._times[:0], self._values[:0], -np.inf
        elif all(map(len, each)):
            reach = [(np.sort(self._times), _CONTEXT), *((own, _FEWEST_KEPT) for own in each)]
            first = min(it[max(0, it.searchsorted(self._sent) - back)] for it, back in reach)
            kept = self._times >= first
            self._times, self._values = self._times[kept], self._values[kept]

    def _settled(self, stamps: np.ndarray) -> float:
        early = stamps[stamps <= stamps.max(initial=-np.inf) - 1 / self._signal.rate]
        return float(early.max(initial=-np.inf))

    def _fused(self) -> Part:
        order = np.argsort(self._times, kind="stable")
        times, values, streams = self._times[order], self._values[order], {}
        try:
            streams = streams_of_table(times, values, "the stream", None, self._columns)
            fused = fuse(streams, self._signal)
        except UnreadableError:
            if streams and not self._begun and len(times) >= _CONTEXT:
                raise  # such as for times in the wrong unit
            whole = ~np.isnan(values).any(axis=1)
            return times[whole], values[whole]
        self._begun = True
        return next(iter(streams.values())).times[0] + fused.start + fused.times, fused.values
