"""Notice a sensor that sends too slowly for the model, though it never falls silent."""

import logging

from covey.experiment.signal_settings import Signal
from covey.inference.live.timeline import Readings

_LEAST = 0.5  # of signal.rate


class Pace:
    """Says so once. Interpolation fills such windows, but smooths fast movements away."""

    def __init__(self, signal: Signal) -> None:
        self._signal, self._since, self._count, self._warned = signal, 0.0, 0, False

    def add(self, readings: Readings) -> None:
        """Count the readings, and judge them after each window's length."""
        times = readings.times
        if readings.fresh:
            self._since, self._count = times[0], -1
        self._count += len(times)
        if self._warned or (seconds := times[-1] - self._since) < self._signal.window:
            return
        rate, self._since, self._count = self._count / seconds, times[-1], 0
        if rate < _LEAST * self._signal.rate:
            self._warned = True
            logging.getLogger("covey").warning(
                "Only %.1f readings come a second, and the model takes %g. Unless training was as "
                "slow, fast movements will be missed.",
                rate,
                self._signal.rate,
            )
