"""From a tolerance on the eigenvalues of A = YᵀY/m to δ, and back (Algorithm 2).

Errors are relative, as in the paper's equation 14: the RMS error of the eigenvalues over their RMS.
"""

import math
from dataclasses import dataclass

import numpy as np

_FIRST_WINDOW = 32  # rows, which are sent exactly as nothing is known of the matrix yet
_AIM = 0.7  # of the tolerance, so that not every ripple calls for a new δ
_SLACK = 0.35  # of the tolerance: below it, δ is raised


def bound(delta: float, mean: float, streams: int, rows: float) -> float:
    """The RMS error of the eigenvalues, for independent errors that are uniform on ±δ.

    >>> round(bound(3**0.5, mean=4, streams=25, rows=100), 4)
    3.118
    """
    deviation = delta / math.sqrt(3)
    linear, square = math.sqrt(mean * streams / rows), math.sqrt(1 + streams / rows)
    return deviation * (2 * linear + deviation * square)


def delta_for(error: float, mean: float, streams: int, rows: float) -> float:
    """The δ at which `bound` is `error`, in a form that subtracts no near numbers."""
    linear, square = math.sqrt(mean * streams / rows), math.sqrt(1 + streams / rows)
    return math.sqrt(3) * error / (math.sqrt(linear * linear + square * error) + linear)


def window_end(start: int, window: int) -> int:
    """Windows begin short, so that δ is found soon.

    >>> [window_end(it, 256) for it in (0, 32, 64, 128, 256, 512)]
    [32, 64, 128, 256, 512, 768]
    """
    return min(max(_FIRST_WINDOW, 2 * start), (start // window + 1) * window)


@dataclass(frozen=True)
class Spectrum:
    """What the bound needs of a window's matrix. Values are divided by `peak`, to stay finite."""

    peak: float
    mean: float
    rms: float
    streams: int
    rows: float
    """How many independent errors a stream has."""

    @staticmethod
    def of(values: np.ndarray, sent: np.ndarray) -> "Spectrum | None":
        """From the fog's own values, NaN where unknown, and which of them came in messages."""
        present = ~np.isnan(values).all(axis=0)
        values = _filled(values[:, present])
        if not (peak := float(np.abs(values).max(initial=0))):
            return None
        gram, streams = _gram(values / peak), values.shape[1]
        # The paper takes every error as independent. But an error lasts until the next message,
        # so a stream has about as many independent errors as messages, not as rows.
        rows = 1 / np.mean(1 / np.maximum(np.count_nonzero(sent, axis=0)[present], 1))
        rms = float(np.linalg.norm(gram)) / math.sqrt(streams)
        return Spectrum(peak, float(np.trace(gram)) / streams, rms, streams, float(rows))

    def bound(self, delta: float) -> float:
        """The relative error to expect at most."""
        return bound(min(delta / self.peak, 1e100), self.mean, self.streams, self.rows) / self.rms

    def delta_for(self, tolerance: float) -> float:
        return self.peak * delta_for(tolerance * self.rms, self.mean, self.streams, self.rows)


class Budget:
    """Tracks the bound, window by window, and moves δ if there is a tolerance to keep."""

    def __init__(self, delta: float | None, tolerance: float | None) -> None:
        self.delta = 0.0 if tolerance is not None else delta
        self.bound: float | None = None
        self.exceeded = 0
        self._tolerance = tolerance

    def review(self, values: np.ndarray, sent: np.ndarray) -> bool:
        """Whether the bound on this window was over the tolerance."""
        if self.delta is None or (spectrum := Spectrum.of(values, sent)) is None:
            return False
        self.bound = spectrum.bound(self.delta)
        if self._tolerance is None:
            return False
        over = self.bound > self._tolerance
        if over or self.bound < _SLACK * self._tolerance:
            # Fewer messages will follow a rise, so go up by steps, and from 0 with care.
            wanted = spectrum.delta_for(_AIM * self._tolerance)
            self.delta = float(f"{min(wanted, 2 * self.delta or wanted / 4, 1e300):.3g}")
        self.exceeded += over
        return over


def eigenvalue_error(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The relative error that was achieved. A missing value counts as 0 in both matrices."""
    truth, estimate = _filled(truth), _filled(estimate)
    peak = max(np.abs(truth).max(), np.abs(estimate).max()) or 1.0
    true, found = (np.linalg.eigvalsh(_gram(it / peak)) for it in (truth, estimate))
    return float(np.linalg.norm(found - true) / (np.linalg.norm(true) or 1))


def _filled(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0.0, values)


def _gram(values: np.ndarray) -> np.ndarray:
    """A, or YYᵀ/m if that is smaller: their eigenvalues differ only by zeros."""
    return (values.T @ values if len(values) > values.shape[1] else values @ values.T) / len(values)
