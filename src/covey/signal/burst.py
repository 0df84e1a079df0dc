"""Describe the strongest burst of motion in a window of Wi-Fi amplitudes.

A fall is one short, lopsided burst that does not retrace its path. Bending or sitting down can be
as strong, so these statistics leave strength to the motion features. Times are in seconds.
"""

import numpy as np

from covey.signal import changes
from covey.signal.changes import FLOOR

_LAGS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 1.0, 0.9)  # the last is the others' reference
_OFFSETS = np.arange(-2.5, 2.6, 0.5)
_TURNS = (0.2, 0.4, 0.8)
_REACH = 1.8  # from the burst's middle to the rest on either side


def burst_windows(values: np.ndarray, rate: float, starts: np.ndarray, length: int) -> np.ndarray:
    """Like `motion_windows`: the same number of statistics for any input, of each window alone."""
    return changes.of_windows(_statistics, values, rate, starts, length)


def _statistics(
    pattern: np.ndarray, _shape: np.ndarray, _cues: np.ndarray, rate: float
) -> np.ndarray:
    pattern = pattern - pattern.mean(1, keepdims=True)
    energy = np.stack([changes.energy(pattern, lag, rate) for lag in _LAGS], 1)
    steady = changes.smooth(energy[:, ::2], 0.35, rate) + FLOOR
    during = changes.weights(2 * changes.log(changes.smooth(energy[:, 1:2], 0.75, rate)))
    times = np.arange(pattern.shape[1]) / rate
    since = times - (during * times).sum(2, keepdims=True)

    levels = np.log(np.quantile(steady, _QUANTILES, axis=2))
    speed = np.diff(changes.log((during * energy).sum(2)))
    before, after = (
        changes.weights(-np.logaddexp(0, 5 * (_REACH + side * since))) for side in (1, -1)
    )
    stillness = ((after - before) * changes.log(energy[:, ::2])).sum(2)
    moments = changes.weights(-0.5 * ((since - _OFFSETS[:, None]) / 0.1) ** 2)
    course = np.sqrt(steady[:, :2] / steady[:, :2].max(2, keepdims=True)) @ moments.swapaxes(1, 2)
    parts = [
        *(levels[:-1] - levels[-1]),
        speed,
        stillness,
        course,
        *_form(steady, since),
        _winding(pattern, energy[:, :3:2]),
        *(_retracing(pattern, seconds, rate) for seconds in _TURNS),
    ]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)


def _form(steady: np.ndarray, since: np.ndarray) -> list[np.ndarray]:
    """The delay, spread, skew and duration of the energy above the window's usual level."""
    above = np.maximum(steady - np.median(steady, axis=2, keepdims=True), 0)
    near = above * np.exp(-0.5 * (since / 2.5) ** 2) + FLOOR**1.5
    share = near / near.sum(2, keepdims=True)
    delay = (share * since).sum(2, keepdims=True)
    variance = (share * (since - delay) ** 2).sum(2) + FLOOR
    skew = (share * (since - delay) ** 3).sum(2) / variance**1.5
    return [delay, np.log(variance), skew, np.log(share.max(2))]


def _winding(pattern: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """How far the pattern strays from its mean, and how long its path is beside that."""
    steps, strays = np.sqrt(energy), changes.power(pattern)
    path = np.maximum(steps - np.quantile(steps, 0.2, axis=2, keepdims=True), 0).mean(2)
    furthest, usual = (changes.log(f(strays, 1, keepdims=True)) for f in (np.max, np.mean))
    return np.concatenate([changes.log(path**2) - furthest, furthest, usual], 1)


def _retracing(pattern: np.ndarray, seconds: float, rate: float) -> np.ndarray:
    """Whether the pattern comes back the way it went, as it does when a body bends and rises."""
    length = pattern.shape[1]
    reach = min(max(1, round(seconds * rate)), (length - 1) // 2)
    now = pattern[:, reach : length - reach]
    across, through = np.zeros((2, *now.shape[:2]))
    for lag in np.ceil(reach * np.arange(1, 5) / 4).astype(int):
        before, after = (pattern[:, reach + it : length - reach + it] for it in (-lag, lag))
        across += changes.power(after - before)
        through += changes.power(now - before) + changes.power(after - now)
    calm = 0.1 * through.max(1, keepdims=True) + FLOOR  # or noise at rest would count as a turn
    ratio = np.log((across + calm) / (through + calm))
    return np.stack([ratio.min(1), ratio.max(1), ratio.std(1)], 1)
