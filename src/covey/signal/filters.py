"""Smoothing."""

import numpy as np


def rolling_mean(values: np.ndarray, length: int) -> np.ndarray:
    """Average each reading with the `length - 1` before it, or as many as there are.

    >>> rolling_mean(np.array([2.0, 4.0, 9.0]), 2).tolist()
    [2.0, 3.0, 6.5]
    """
    sums = np.cumsum(values, axis=0, dtype=np.float64)
    sums[length:] -= sums[:-length].copy()
    counts = np.minimum(np.arange(1, len(values) + 1), length)
    return np.asarray((sums.T / counts).T, values.dtype)


def pool_bands(values: np.ndarray, bands: int) -> np.ndarray:
    """Average neighbours along the last axis into so many bands, as even as can be.

    >>> pool_bands(np.array([[1.0, 2.0, 3.0, 5.0, 7.0]]), 2).tolist()
    [[2.0, 6.0]]
    """
    return np.stack([band.mean(-1) for band in np.array_split(values, bands, -1)], -1)
