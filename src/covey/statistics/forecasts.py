"""A forecast's scores and its band, from sums that clients can add."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.statistics.scores import Tally, errors, scores

LOADS = np.dtype([(key, "f8") for key in ("time", "actual", "base", "level", "floor", "last_week")])
"""What a client keeps beside each record, in the load's own units.

`time` is in minutes from 1970 on the local clock. The model's target is the load's distance from
`base` in units of `level`, or the load itself where `base` is NaN. No forecast is below `floor`.
"""

COVERAGE = 0.8

_GAIN = 5.0  # a grid's load strays by a tenth of its level, which this brings near 1
_FURTHEST = 7.0  # 110 levels
# Residuals as a share of the level: 0.02% apart near zero, and 2.5% of their size further out.
_EDGES = 0.008 * np.sinh(np.linspace(-8, 8, 641))


def relative(distance: np.ndarray, level: np.ndarray) -> np.ndarray:
    """A difference of loads, as a number near 1 for a grid and for a spiky household alike.

    The map rises steadily, so the median that an MAE loss finds is the load's median too.
    """
    share = np.divide(distance, level, out=np.zeros_like(distance), where=level > 0)
    return np.arcsinh(_GAIN * share).clip(-_FURTHEST, _FURTHEST)


def as_load(loads: np.ndarray, output: np.ndarray) -> np.ndarray:
    """The forecasts that a model's outputs stand for."""
    output = output.ravel()
    distance = loads["level"] * np.sinh(output.clip(-_FURTHEST, _FURTHEST)) / _GAIN
    load = np.where(np.isnan(loads["base"]), output, loads["base"] + distance)
    return np.maximum(load, loads["floor"])


def tally(loads: np.ndarray, forecast: np.ndarray) -> Tally:
    """The sums behind the scores, the comparison with last week, and the band."""
    actual, level = loads["actual"], loads["level"]
    miss = actual - forecast
    # After a week of zeros the band has no width, so any miss lies outside it.
    beyond = np.where(miss == 0, 0, np.copysign(np.inf, miss))
    residual = np.divide(miss, level, out=beyond, where=level > 0)
    sums = _errors(actual, forecast)
    sums["residuals"] = np.bincount(np.searchsorted(_EDGES, residual), minlength=len(_EDGES) + 1)
    both = ~np.isnan(loads["last_week"])
    for name, guess in (("model", forecast), ("last_week", loads["last_week"])):
        sums |= {f"{name}/{key}": it for key, it in _errors(actual[both], guess[both]).items()}
    return sums


def band(residuals: np.ndarray) -> tuple[float, float]:
    """The shares of the level to add to a forecast so that `COVERAGE` of later loads lie between.

    Validation covers few weeks, in which the model runs high or low as a whole. Later it may as
    well run the other way, so the band also holds these errors with their median reversed.
    """
    below, tail = np.cumsum(residuals)[:-1] / residuals.sum(), (1 - COVERAGE) / 2
    low = max(int(np.searchsorted(below, tail + 1e-12)) - 1, 0)
    high = min(int(np.searchsorted(below, 1 - tail - 1e-12)), len(_EDGES) - 1)
    bias = _EDGES[min(int(np.searchsorted(below, 0.5)), len(_EDGES) - 1)]
    if bias > 0:
        low = max(int(np.searchsorted(_EDGES, _EDGES[low] - 2 * bias, side="right")) - 1, 0)
    else:
        high = min(int(np.searchsorted(_EDGES, _EDGES[high] - 2 * bias)), len(_EDGES) - 1)
    return float(_EDGES[low]), float(_EDGES[high])


def describe(pooled: Mapping[str, Tally], with_band: bool = True) -> dict[str, Any]:
    """The figures of a forecast beyond its scores, from each split's pooled tally."""
    found: dict[str, Any] = {}
    if with_band and "validation" in pooled:
        low, high = band(pooled["validation"]["residuals"])
        found["band"] = {"nominal": COVERAGE, "low": low, "high": high}
    for split, total in pooled.items():
        own = found[split] = {"zero_loads": int(total["values"] - total["nonzero"])}
        if "band" in found:
            first, last = np.searchsorted(_EDGES, [low, high]) + 1
            own["coverage"] = total["residuals"][first:last].sum().item() / total["values"].item()
        if count := int(total["model/values"]):
            parts = {name: scores(_part(total, name)) for name in ("model", "last_week")}
            found[split]["compared"] = {"count": count, **parts}
    return found


def _errors(actual: np.ndarray, forecast: np.ndarray) -> Tally:
    return errors(actual, forecast) | {"magnitude": np.asarray(np.abs(actual).sum())}


def _part(total: Tally, name: str) -> Tally:
    return {key.split("/")[1]: it for key, it in total.items() if key.startswith(f"{name}/")}
