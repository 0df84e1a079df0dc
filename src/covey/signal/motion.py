"""Describe the motion in a window of Wi-Fi amplitudes, in terms that carry over between rooms.

Amplitude itself is a fingerprint of the room. These statistics say how it changes: how strongly,
how fast, in what rhythm and, if there is one main event, how that unfolds. Times are in seconds.
"""

import numpy as np

from covey.signal import changes
from covey.signal.changes import FLOOR

_ENERGY_LAGS = (0.05, 0.2, 0.8)
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_SPEED_LAGS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.8, 1.15, 1.6, 2.25, 3.2)
_STRIDE_LAGS = tuple(0.075 + 0.1 * step for step in range(14))
_EFFORT_LAGS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_EVENT_OFFSETS = (-3.5, -2.5, -1.75, -1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5)
_EVENT_REACH = 1.8  # from the middle of a fall or a change of posture to the rest on either side


def motion_windows(values: np.ndarray, rate: float, starts: np.ndarray, length: int) -> np.ndarray:
    """From `[readings, antenna pairs, subcarriers]` to `[windows, statistics, 1]`.

    `[readings, channels]` and `[readings]` count as one antenna pair. A window's statistics
    depend on its own readings alone, and their number is the same for any input.
    """
    return changes.of_windows(_statistics, values, rate, starts, length)


def _statistics(
    pattern: np.ndarray, shape: np.ndarray, cues: np.ndarray, rate: float
) -> np.ndarray:
    """From views of `[windows, length, channels]` to `[windows, statistics]`."""
    pattern = pattern - pattern.mean(1, keepdims=True)
    white = _whiten(pattern, rate)
    energy = np.stack([changes.energy(pattern, lag, rate) for lag in _ENERGY_LAGS], 1)
    strength = changes.log(np.quantile(changes.smooth(energy, 0.35, rate), _QUANTILES, axis=2))
    parts = [*strength]
    # Change grows with the lag until the paths have moved by a wavelength, so the curve's form
    # gives the speed, however strongly this room reflects.
    for view in (pattern, shape, white):
        squares = [changes.power(changes.change(view, lag, rate)) for lag in _SPEED_LAGS]
        curve = np.stack([np.sqrt(square + FLOOR).mean(1) for square in squares], 1)
        parts.append(np.log(curve / curve.mean(1, keepdims=True)))
    # A repeated movement retraces its direction of change, and its effort rises and falls.
    direction = changes.change(white, 0.2, rate)
    direction /= np.sqrt(changes.power(direction) + FLOOR)[..., None]
    parts.append(_autocorrelation(direction, _STRIDE_LAGS, rate))
    effort = changes.log(energy[:, 0, :, None])
    parts.append(_autocorrelation(effort - effort.mean(1, keepdims=True), _EFFORT_LAGS, rate))
    return np.concatenate([*parts, _event(pattern, energy, cues, rate)], 1)


def _event(pattern: np.ndarray, energy: np.ndarray, cues: np.ndarray, rate: float) -> np.ndarray:
    """The course of the main burst of motion, timed from its middle; near zero if there is none."""
    activity = changes.smooth(changes.energy(pattern, 0.1, rate), 0.75, rate) + FLOOR
    prominence = (1 - np.median(activity, axis=1) / activity.max(1)) ** 4
    times = np.arange(pattern.shape[1]) / rate
    since = (times - (changes.weights(2 * np.log(activity)) * times).sum(1, keepdims=True))[:, None]
    sides = changes.weights(
        -np.logaddexp(0, 5 * (_EVENT_REACH + since * [[1], [-1]]))
    )  # before, after
    during = changes.weights(-0.5 * (since / 0.6) ** 2)
    moments = changes.weights(-0.5 * ((since - np.array(_EVENT_OFFSETS)[:, None]) / 0.13) ** 2)

    # Picking something up ends in the posture it began in; sitting down does not.
    power = changes.power(pattern)[:, None]
    overlap = sides @ pattern @ pattern.swapaxes(1, 2) / pattern.shape[2]
    distance = np.maximum(power + (sides * power).sum(2, keepdims=True) - 2 * overlap, 0)
    sizes = np.concatenate([energy[:, :2], distance], 1)
    peaks = changes.smooth(sizes, 0.35, rate).max(2, keepdims=True) + FLOOR
    stir = changes.log(energy[:, :1])  # the logarithm shows the sway of a body at rest
    cues = (cues - cues.mean(1, keepdims=True)).swapaxes(1, 2)
    signed = np.concatenate([stir - np.median(stir, axis=2, keepdims=True), cues[:, :1]], 1)
    courses = [np.sqrt(sizes / peaks @ moments.swapaxes(1, 2)), signed @ moments.swapaxes(1, 2)]
    contrasts = np.concatenate([np.diff(sides, axis=1), during - sides.mean(1, keepdims=True)], 1)
    ripple = (contrasts * cues[:, 1:]).sum(2)
    parts = [*courses, ripple, ripple / (cues[:, 1:].std(2) + FLOOR)]
    return np.concatenate([p.reshape(len(p), -1) for p in parts], 1) * prominence[:, None]


def _whiten(x: np.ndarray, rate: float) -> np.ndarray:
    """Even out the modes of change, so that weak reflections count beside the room's strongest."""
    change = changes.change(x, 0.05, rate)
    variances, modes = np.linalg.eigh(change.swapaxes(1, 2) @ change / change.shape[1])
    return np.asarray(x @ modes / np.sqrt(variances + 0.03 * variances[:, -1:] + FLOOR)[:, None])


def _autocorrelation(x: np.ndarray, lags: tuple[float, ...], rate: float) -> np.ndarray:
    length = x.shape[1]
    spectrum = np.fft.rfft(x, 2 * length, axis=1)
    sums = np.fft.irfft(changes.power(spectrum.real) + changes.power(spectrum.imag)) / length
    whole, part = np.divmod(np.minimum(np.array(lags) * rate, length), 1)
    low, high = (sums.take(whole.astype(int) + step, axis=1, mode="clip") for step in (0, 1))
    return np.asarray((low + part * (high - low)) / (sums[:, :1] + FLOOR))
