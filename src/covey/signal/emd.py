"""Empirical mode decomposition (Huang et al., 1998), compiled. Importing this loads Numba.

A mode is sifted by taking away the mean of two cubic splines, through the maxima and through the
minima. Sifting ends when the maxima are positive, the minima negative, each is followed by a zero
crossing, and the last step took little away. No rule depends on the signal's units.
"""

import numpy as np

from covey.compiling import compiler

_MOST_SIFTS = 1000
_SETTLED = 0.2  # the share of its energy that the last step may take from a mode

_compiled = compiler(nogil=True)


def drop_modes(signals: np.ndarray, modes: int) -> np.ndarray:
    """Each signal along the last axis, without its fastest modes. A trend is never dropped."""
    rows = np.array(signals, np.float64, order="C").reshape(-1, signals.shape[-1])
    _drop(rows, modes)
    return rows.reshape(signals.shape)


@_compiled
def _drop(rows: np.ndarray, modes: int) -> None:
    for row in rows:
        for _ in range(modes):
            mode = row.copy()
            if not _sift(mode):
                break
            for i in range(len(row)):
                row[i] -= mode[i]


@_compiled
def _sift(x: np.ndarray) -> bool:
    """Turn a signal into its fastest mode, in place. Return whether it has one."""
    highs, lows = _extrema(x)
    mean = np.empty(len(x))
    for _ in range(_MOST_SIFTS):
        if len(highs) + len(lows) < 3:
            return False
        end = len(x) - 1
        left_axis, left = _mirrored(x, highs[:3].copy(), lows[:3].copy())
        right_axis, right = _mirrored(x[::-1], end - highs[::-1][:3], end - lows[::-1][:3])
        mean.fill(0)
        straddles = True
        for side, own in enumerate((highs, lows)):
            times, values = _knots(x, own, left_axis, left[side], right_axis, right[side])
            _add_half_spline(times, values, mean)
            for value in values:
                straddles &= value <= 0 if side else value >= 0
        taken = energy = 0.0
        for i in range(len(x)):
            taken += mean[i] * mean[i]
            energy += x[i] * x[i]
            x[i] -= mean[i]
        highs, lows = _extrema(x)
        alternates = abs(len(highs) + len(lows) - _crossings(x)) < 2
        if straddles and alternates and taken < _SETTLED * energy:
            break
    return True


@_compiled
def _extrema(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the maxima and the minima are. A flat one counts at its middle."""
    highs, lows = np.empty(len(x) // 2 + 1, np.int64), np.empty(len(x) // 2 + 1, np.int64)
    high = low = direction = since = 0
    for i in range(1, len(x)):
        if x[i] == x[i - 1]:
            continue
        now = 1 if x[i] > x[i - 1] else -1
        # Noise turns at random, so writing always is faster than branching.
        highs[high] = lows[low] = since if since == i - 1 else round((since + i - 1) / 2)
        high += now < 0 < direction
        low += direction < 0 < now
        direction, since = now, i
    return highs[:high], lows[:low]


@_compiled
def _crossings(x: np.ndarray) -> int:
    count = int(x[0] == 0)
    for i in range(1, len(x)):
        count += (x[i - 1] < 0 <= x[i]) | (x[i] <= 0 < x[i - 1])
    return count


@_compiled
def _mirrored(
    x: np.ndarray, highs: np.ndarray, lows: np.ndarray
) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
    """The point to mirror about, and the maxima and minima to mirror past the signal's start."""
    peak_first = highs[0] < lows[0]
    first, second = (highs, lows[:2].copy()) if peak_first else (lows, highs[:2].copy())
    axis, own = 0, first[:2]
    if not (x[0] > x[second[0]] if peak_first else x[0] < x[second[0]]):
        second = np.array([0, second[0]])  # the start lies beyond the envelope, so it joins it
    elif len(first) > 1 and 2 * first[0] <= min(first[-1], second[-1]):
        axis, own = first[0], first[1:]
    return axis, (own, second) if peak_first else (second, own)


@_compiled
def _knots(
    x: np.ndarray,
    inner: np.ndarray,
    left_axis: int,
    left: np.ndarray,
    right_axis: int,
    right: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """An envelope's times and values. What is on the right is counted back from the end."""
    size, end = len(left) + len(inner) + len(right), len(x) - 1
    times, values = np.empty(size, np.int64), np.empty(size)
    for k, at in enumerate(left[::-1]):
        times[k], values[k] = 2 * left_axis - at, x[at]
    for k, at in enumerate(inner, len(left)):
        times[k], values[k] = at, x[at]
    for k, at in enumerate(right, size - len(right)):
        times[k], values[k] = end - 2 * right_axis + at, x[end - at]
    return times, values


@_compiled
def _add_half_spline(times: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    slopes, last = _slopes(times, values), len(times) - 2
    for k in range(last + 1):
        per_step = 1 / (times[k + 1] - times[k])
        chord = (values[k + 1] - values[k]) * per_step
        bend = (slopes[k] + slopes[k + 1] - 2 * chord) * per_step
        cubic, square = bend * per_step, (chord - slopes[k]) * per_step - bend
        for i in range(max(times[k], 0), min(times[k + 1] + (k == last), len(out))):
            t = i - times[k]
            out[i] += 0.5 * (values[k] + t * (slopes[k] + t * (square + t * cubic)))


@_compiled
def _slopes(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A not-a-knot spline's slope at each knot; with only three, a natural spline's."""
    size = len(times)
    above, slopes = np.zeros(size), np.empty(size)
    for k in range(size):  # eliminate down the three diagonals
        at = min(max(k, 1), size - 2)
        before, after = float(times[at] - times[at - 1]), float(times[at + 1] - times[at])
        into, onward = (values[at] - values[at - 1]) / before, (values[at + 1] - values[at]) / after
        both = before + after
        if k == at:
            low, middle, high, total = after, 2 * both, before, 3 * (after * into + before * onward)
        elif size == 3:
            low, middle, high, total = 1.0, 2.0, 1.0, 3 * (onward if k else into)
        elif k == 0:
            low, middle, high = 0.0, after, both
            total = ((before + 2 * both) * after * into + before**2 * onward) / both
        else:
            low, middle, high = both, before, 0.0
            total = (after**2 * into + (2 * both + after) * before * onward) / both
        if k:
            middle, total = middle - low * above[k - 1], total - low * slopes[k - 1]
        above[k], slopes[k] = high / middle, total / middle
    for k in range(size - 2, -1, -1):
        slopes[k] -= above[k] * slopes[k + 1]
    return slopes
