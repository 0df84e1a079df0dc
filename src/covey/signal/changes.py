"""Measures of how Wi-Fi amplitudes change within a window. Times are in seconds."""

from collections.abc import Callable

import numpy as np

from covey.signal.blas import one_thread

FLOOR = 1e-6  # of squared relative change; below the noise of any receiver

_BANDS = 10  # neighbouring subcarriers fade together, so averaging them loses mostly noise
_BATCH_VALUES = 1 << 20
_LEAST_CHANNELS = 12  # as many curves over time are derived from even one channel

Statistics = Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
"""From three views of `[windows, length, channels]`, and the rate, to `[windows, statistics]`."""


@one_thread()
def of_windows(
    statistics: Statistics, values: np.ndarray, rate: float, starts: np.ndarray, length: int
) -> np.ndarray:
    """From `[readings, antenna pairs, subcarriers]` to `[windows, statistics, 1]`."""
    values = values.reshape(len(values), *(1,) * (3 - values.ndim), *values.shape[1:])
    if not len(starts):
        return of_windows(statistics, np.zeros(1), rate, np.zeros(1, int), 1)[:0]
    size = max(1, _BATCH_VALUES // (length * max(values[0].size, _LEAST_CHANNELS)))
    batches = []
    for first in range(0, len(starts), size):
        index = np.add.outer(starts[first : first + size], np.arange(length))
        used, place = np.unique(index, return_inverse=True)  # windows overlap
        views = _views(values[used].astype(np.float64))
        pattern, shape, cues = (view[place.reshape(index.shape)] for view in views)
        batches.append(statistics(pattern, shape, cues, rate))
    return np.concatenate(batches).astype(np.float32)[..., None]


def change(x: np.ndarray, seconds: float, rate: float) -> np.ndarray:
    """The difference over a lag, of at least a reading and at most half the window."""
    lag = min(max(1, round(seconds * rate)), x.shape[1] // 2)
    return np.asarray(x[:, lag:] - x[:, : x.shape[1] - lag])


def energy(x: np.ndarray, seconds: float, rate: float) -> np.ndarray:
    """Mean squared change over a lag, centred on each reading."""
    squares = power(change(x, seconds, rate))
    return _extend(squares, x.shape[1] - squares.shape[1])


def smooth(x: np.ndarray, seconds: float, rate: float) -> np.ndarray:
    """A centred mean along the last axis."""
    width = min(max(1, round(seconds * rate)), x.shape[-1])
    sums = _extend(x, width).cumsum(-1)
    return np.asarray((sums[..., width:] - sums[..., :-width]) / width)


def weights(logits: np.ndarray) -> np.ndarray:
    """A softmax along the last axis."""
    odds = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), -60))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def power(x: np.ndarray) -> np.ndarray:
    """The mean square over the channels."""
    return np.asarray(np.einsum("wtc,wtc->wt", x, x) / x.shape[2])


def log(x: np.ndarray) -> np.ndarray:
    """The logarithm, kept finite."""
    return np.asarray(np.log(x + FLOOR))


def _views(values: np.ndarray) -> list[np.ndarray]:
    """Per reading: the pattern over all antennas, each antenna's shape, and two signed cues."""
    gains = np.abs(values).mean(2, keepdims=True) + 1e-30
    gain = gains.mean(1, keepdims=True)
    # Gain control scales a whole packet at once, which is not motion; but a lone channel has
    # nothing else to show. The root keeps the strongest antenna from drowning the others.
    relative = values / gain if values[0].size > 1 else values
    pattern = 2 * np.sign(relative) * np.sqrt(np.abs(relative))
    # A body that blocks the direct path changes the level, and lets echoes ripple the spectrum.
    cues = np.stack([np.log(gain[:, 0, 0]), log(relative.std(2).mean(1))], 1)
    bands = min(_BANDS, values.shape[2])
    member = np.arange(values.shape[2])[:, None] * bands // values.shape[2] == np.arange(bands)
    pooled = [view @ (member / member.sum(0)) for view in (pattern, values / gains)]
    return [*(view.reshape(len(values), -1) for view in pooled), cues]


def _extend(x: np.ndarray, extra: int) -> np.ndarray:
    return x.take(np.arange(x.shape[-1] + extra) - (extra + 1) // 2, axis=-1, mode="clip")
