"""Cut a stretch into windows as it arrives, by the code that cuts a whole recording."""

from math import ceil

import numpy as np

from covey.data.recording import Recording
from covey.data.windows import cut_windows
from covey.experiment.signal_settings import Signal
from covey.signal.resample import sample


class Windower:
    """Keeps the end of one stretch on the even clock: no more than the next window needs."""

    def __init__(self, signal: Signal, start: float) -> None:
        self._signal = signal.model_copy(update={"max_gap": np.inf})
        self._start, self._step = start, round((signal.step or signal.window) * signal.rate)
        # Earlier windows are cut again and dropped, where a rolling mean reaches back into them.
        self._lead = ceil(max(0, round(signal.rolling_mean * signal.rate) - 1) / self._step)
        self._ticks = self._windows = 0
        self._even: list[np.ndarray] = []
        self._latest: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The windows that these readings complete, and the second at which each ends."""
        self._resample(times, values)
        signal, step = self._signal, self._step
        if (windows := (self._ticks - signal.length) // step + 1) <= self._windows:
            return None
        kept = np.concatenate(self._even)
        first, offset = max(0, self._windows - self._lead), self._ticks - len(kept)
        even = kept[first * step - offset : (windows - 1) * step + signal.length - offset]
        x = cut_windows(Recording(np.arange(len(even)) / signal.rate, even), signal)[0]
        ends = round(self._start * signal.rate) + np.arange(self._windows, windows) * step
        x, self._windows = x[self._windows - first :], windows
        self._even = [kept[max(0, windows - self._lead) * step - offset :]]
        return x, (ends + signal.length) / signal.rate

    def _resample(self, times: np.ndarray, values: np.ndarray) -> None:
        """Interpolation is linear, so the last reading carries it on exactly."""
        if self._latest:
            times, values = map(np.concatenate, zip(self._latest, (times, values), strict=True))
        self._latest = times[-1:], values[-1:]
        ticks = int((times[-1] - self._start) * self._signal.rate + 1e-6) + 1
        if ticks > self._ticks:
            clock = self._start + np.arange(self._ticks, ticks) / self._signal.rate
            self._even.append(sample(times, values, clock))
            self._ticks = ticks
