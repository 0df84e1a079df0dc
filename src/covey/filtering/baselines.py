"""Other schemes to compare with. In each, both sides predict from the reconstructed history."""

import warnings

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
            power = np.sum(past * past) + delta * delta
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
    """The two autoregressive coefficients and the moving average's, from the first readings."""
    from statsmodels.tsa.arima.model import ARIMA

    first = values[~np.isnan(values)][:ARIMA_TRAINING]
    if len(first) < 20 or first.min() == first.max():
        return np.zeros(3)
    with warnings.catch_warnings(action="ignore"):  # an unfinished fit is still a baseline
        changes = np.diff(first / np.abs(first).max())
        model = ARIMA(changes / (changes.std() or 1), order=(2, 0, 1), trend="n")
        try:
            found = model.fit(return_params=True, method_kwargs={"maxiter": 25})
        except np.linalg.LinAlgError:
            return np.zeros(3)
    return np.nan_to_num(found[:3])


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
