"""Put unevenly timed readings on an even clock."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np


def stretches(times: np.ndarray, max_gap: float, breaks: Iterable[int] = ()) -> list[slice]:
    """Cut readings wherever nothing arrived for more than `max_gap` seconds, and at `breaks`."""
    gaps = np.flatnonzero(np.diff(times) > max_gap) + 1
    cuts = sorted({0, *gaps.tolist(), *breaks, len(times)})
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def interpolate(times: np.ndarray, values: np.ndarray, rate: float) -> np.ndarray:
    """Sample `values` linearly, `rate` times a second from the first reading to the last.

    >>> interpolate(np.array([0.0, 2.0, 3.0]), np.array([0.0, 1.0, 4.0]), rate=1).tolist()
    [0.0, 0.5, 1.0, 4.0]
    """
    clock = times[0] + np.arange(int((times[-1] - times[0]) * rate + 1e-6) + 1) / rate
    return sample(times, values, clock)


def sample(times: np.ndarray, values: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """The values at other times, on the straight line between the two nearest readings."""
    position = np.interp(clock, times, np.arange(len(times)))
    before = position.astype(int)
    after = np.minimum(before + 1, len(times) - 1)
    share = (position - before).astype(values.dtype).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[before] + share * (values[after] - values[before]))
