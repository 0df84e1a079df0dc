"""Other schemes to compare with. In each, both sides predict from the reconstructed history."""

import numpy as np

from covey.filtering.plans import BARE, compiled, within

ARIMA_TRAINING = 300  # readings
ARIMA_MODEL_BYTES = 8 * 3

_FAST, _SLOW = 4, 16  # taps


@compiled
def combined_lms(values: np.ndarray, delta: float) -> np.ndarray:
    """What is sent under a convex mix of a fast and a slow LMS filter.

    This follows AM-DR (Fathy, Barnaghi and Tafazolli, 2018) in outline. The filters are
    normalised and work on differences, so that no step size has to be tuned to the data.
    """
    kinds, past = np.zeros(len(values), np.uint8), np.zeros(_SLOW)
    fast, slow, mix, last = np.zeros(_FAST), np.zeros(_SLOW), 0.5, np.nan
    for now, value in enumerate(values):
        quick = steady = 0.0
        for tap in range(_SLOW):
            quick += fast[tap] * past[tap] if tap < _FAST else 0.0
            steady += slow[tap] * past[tap]
        change = mix * quick + (1 - mix) * steady
        if now and within(value, last + change, delta):
            last += change
        else:
            kinds[now], change, last = BARE, value - last, value
            power = delta * delta
            for tap in range(_SLOW):
                power += past[tap] * past[tap]
            if np.isfinite(change * change / power):
                gap, error = quick - steady, change - steady - mix * (quick - steady)
                mix = min(max(mix + 0.1 * error * gap / (gap * gap + power / _SLOW), 0.0), 1.0)
                for tap in range(_SLOW):
                    slow[tap] += 0.02 * (change - steady) * past[tap] / power
                    if tap < _FAST:
                        fast[tap] += 0.2 * (change - quick) * past[tap] / power
        for tap in range(_SLOW - 1, 0, -1):
            past[tap] = past[tap - 1]
        past[0] = change if np.isfinite(change) else 0.0
    return kinds


def fit_arima(values: np.ndarray) -> np.ndarray:
    """The two autoregressive coefficients and the moving average's, from the first readings.

    This is conditional least squares. Given the last coefficient the others are a regression, so
    it is tried in steps of 0.02, in a hundredth of the time that a general optimiser takes.
    """
    first = values[~np.isnan(values)][:ARIMA_TRAINING]
    if len(first) < 20 or first.min() == first.max():
        return np.zeros(3)
    changes, averages = np.diff(first / np.abs(first).max()), np.linspace(-0.98, 0.98, 99)
    lagged = np.stack([changes[2:], changes[1:-1], changes[:-2]], 1) / (changes.std() or 1)
    filtered = np.zeros((len(averages), *lagged.shape))
    for now, row in enumerate(lagged):
        filtered[:, now] = row - averages[:, None] * filtered[:, now - 1]
    wanted, given = filtered[..., :1], filtered[..., 1:]
    weights = np.linalg.pinv(given.mT @ given, 1e-10) @ (given.mT @ wanted)
    best = np.square(wanted - given @ weights).sum(axis=(1, 2)).argmin()
    return np.append(weights[best], averages[best])


@compiled
def arima(values: np.ndarray, delta: float, model: np.ndarray) -> np.ndarray:
    """What is sent under a fitted ARIMA(2, 1, 1). It is given its model from the first reading."""
    kinds = np.zeros(len(values), np.uint8)
    last, change, earlier, surprise = np.nan, 0.0, 0.0, 0.0
    for now, value in enumerate(values):
        guess = model[0] * change + model[1] * earlier + model[2] * surprise
        earlier = change
        if now and within(value, last + guess, delta):
            last, change, surprise = last + guess, guess, 0.0
        else:
            kinds[now], change, last = BARE, value - last, value
            change = change if np.isfinite(change) else 0.0
            surprise = change - guess
    return kinds
