"""Decision making: an alert for each row that lies far from the matrix's principal components.

The score is the squared prediction error of Jackson and Mudholkar (1979), per stream. A row is
judged by the rows before it alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

WARM_UP = 256  # rows

_KEPT = 1024  # rows to learn from, thinned ever more until they span `_KEPT * _WIDEST_STRIDE`
_WIDEST_STRIDE = 64
_LONGEST_PAUSE = 4096  # rows between fits
_EXPLAINED = 0.8
_MOST_COMPONENTS = 10
_QUANTILE = 0.99


class Alarm(NamedTuple):
    """A row over the threshold, and the column that adds most to its score."""

    row: int
    score: float
    threshold: float
    column: int


class Detector:
    """Takes the matrix's rows in order, in pieces of any size. Columns may be appended."""

    def __init__(self) -> None:
        self.rows = 0
        self._kept = np.empty((0, 0))
        self._stride, self._next_fit = 1, WARM_UP
        self._threshold = np.inf
        self._mean = self._scale = np.empty(0)
        self._components = np.empty((0, 0))

    def feed(self, values: np.ndarray) -> Iterator[Alarm]:
        """Judge the next rows, and learn from them. NaN is a value that is not known."""
        if wider := values.shape[1] - self._kept.shape[1]:
            self._kept = np.pad(self._kept, ((0, 0), (0, wider)), constant_values=np.nan)
        while len(values):
            part, values = np.split(values, [self._next_fit - self.rows])
            if len(self._mean):
                scores, squares = self._scores(part)
                for at in np.flatnonzero(scores > self._threshold).tolist():
                    column = int(squares[at].argmax())
                    yield Alarm(self.rows + at, float(scores[at]), self._threshold, column)
            if len(new := part[-self.rows % self._stride :: self._stride]):
                self._kept = np.concatenate([self._kept, new])
            self.rows += len(part)
            if self.rows == self._next_fit:
                self._fit()

    def _fit(self) -> None:
        self._kept = self._kept[-_KEPT:]
        self._next_fit += min(self.rows, _LONGEST_PAUSE)
        kept = self._kept
        if len(kept) == _KEPT and self._stride < _WIDEST_STRIDE:
            self._kept, self._stride = kept[::2], 2 * self._stride
        # Alternate stretches set the threshold: rows that were fitted would look too ordinary.
        fitted = np.arange(len(kept)) * 8 // len(kept) % 2 == 0
        peak = np.fmax.reduce(np.abs(kept), axis=0, initial=1e-300)
        shrunk = np.ma.masked_invalid(kept / peak)
        self._mean = shrunk.mean(axis=0).filled(np.nan) * peak
        self._scale = np.maximum(shrunk.std(axis=0).filled(1), 1e-9) * peak
        standard = np.nan_to_num(self._standard(kept[fitted]))
        _, sizes, directions = np.linalg.svd(standard, full_matrices=False)
        needed = np.searchsorted(np.cumsum(sizes**2), _EXPLAINED * np.sum(sizes**2)) + 1
        varying = np.count_nonzero(standard.any(axis=0))
        self._components = directions[: min(needed, _MOST_COMPONENTS, max(varying - 1, 0))]
        self._threshold = max(float(np.quantile(self._scores(kept[~fitted])[0], _QUANTILE)), 1e-6)

    def _standard(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((values[:, : len(self._mean)] - self._mean) / self._scale, -1e9, 1e9)

    def _scores(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        standard = self._standard(values)
        known = ~np.isnan(standard)
        standard[~known] = 0
        squares = ((standard - standard @ self._components.T @ self._components) * known) ** 2
        return squares.sum(axis=1) / np.maximum(known.sum(axis=1), 1), squares
