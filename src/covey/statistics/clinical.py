"""Sensitivity, specificity and AUROC of each class against the rest, with 95% intervals."""

import math
from typing import Any

import numpy as np

from covey.statistics import ranks

NAMES = ("sensitivity", "specificity", "auroc")
MOST_CURVES = 12

_Z95 = 1.959964

Interval = tuple[float, float]


def wilson(share: float, count: float) -> Interval:
    """Wilson's 95% interval of a share of so many trials.

    >>> [round(end, 4) for end in wilson(0.8, 10)]
    [0.4902, 0.9433]
    """
    pull = _Z95**2 / count
    half = _Z95 * math.sqrt(share * (1 - share) / count + pull / (4 * count))
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)


def headline(confusion: np.ndarray, counts: np.ndarray, positive: int) -> dict[str, float]:
    """The positive class's scores among two; among more, the mean. Undefined ones are absent."""
    found = {}
    for name, values in _values(confusion, counts).items():
        chosen = values[positive : positive + 1] if len(values) == 2 else values
        if len(defined := chosen[~np.isnan(chosen)]):
            found[name] = float(defined.mean())
    return found


def describe(confusion: np.ndarray, counts: np.ndarray, intervals: bool) -> dict[str, Any]:
    """Every class's scores and curve, and their means, ready for JSON.

    Args:
        intervals: Whether the samples are independent enough to give any.
    """
    values, own = _values(confusion, counts), confusion.sum(1)
    others, variance = own.sum() - own, ranks.auroc(counts)[1]
    trials = {
        "sensitivity": own,
        "specificity": others,
        "auroc": [
            _trials(*it)
            for it in zip(values["auroc"], variance, np.minimum(own, others), strict=True)
        ],
    }
    classes: list[dict[str, Any]] = [{"count": int(count)} for count in own]
    macro: dict[str, Any] = {}
    for name in NAMES:
        defined = np.flatnonzero(~np.isnan(values[name]))
        ends = [wilson(values[name][row], trials[name][row]) for row in defined]
        for row, interval in zip(defined, ends, strict=True):
            classes[row][name] = _figure(values[name][row], interval if intervals else None)
        if len(defined):
            mean = values[name][defined].mean()
            if name == "auroc":  # these counts lack the covariances, so take the widest case
                interval = tuple(np.mean(ends, axis=0))
            else:
                spread = _variance_of_mean(confusion, defined, name)
                interval = wilson(mean, _trials(mean, spread, len(defined) * own[own > 0].min()))
            macro[name] = _figure(mean, interval if intervals else None)
    for scored, its_counts in zip(classes, counts, strict=True):
        if "auroc" in scored and len(classes) <= MOST_CURVES:
            scored["roc"] = ranks.curve(its_counts)
    return {"classes": classes, "macro": macro}


def _values(confusion: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """NaN for a class without samples, so that means are over the classes that are there."""
    hits, own = confusion.diagonal(), np.where(confusion.any(1), confusion.sum(1), np.nan)
    alarms = confusion.sum(0) - hits
    others = confusion.sum() - (confusion.sum(1) if len(own) == 2 else own)
    return {
        "sensitivity": hits / own,
        "specificity": 1 - alarms / np.where(others > 0, others, np.nan),
        "auroc": ranks.auroc(counts)[0],
    }


def _variance_of_mean(confusion: np.ndarray, defined: np.ndarray, name: str) -> float:
    """Either mean is a weighted sum of the cells, and each row of them is multinomial."""
    own, diagonal = confusion.sum(1), np.eye(len(confusion))
    weights = np.zeros(len(own))
    weights[defined] = 1 / (own if name == "sensitivity" else own.sum() - own)[defined]
    cells = (diagonal if name == "sensitivity" else 1 - diagonal) * weights / len(defined)
    mean = (confusion * cells).sum(1, keepdims=True) / np.maximum(own, 1)[:, None]
    return float((confusion * (cells - mean) ** 2).sum())


def _trials(share: float, variance: float, otherwise: float) -> float:
    """The number of trials at which a plain share would vary as much.

    Wilson's interval at that number stays within 0 and 1, and has a width at a perfect score.
    """
    return share * (1 - share) / variance if variance > 1e-15 else otherwise


def _figure(value: float, interval: tuple[float, ...] | None) -> dict[str, Any]:
    return {"value": float(value), "interval": interval and [float(end) for end in interval]}
