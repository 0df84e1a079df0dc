"""Detect one of two classes by its probability: counts that clients add, and a threshold from them.

The counts are a histogram, `[thresholds + 1, 2]`: for each true class, how many probabilities of
the positive class reach exactly so many of the thresholds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.experiment.evaluation_settings import Evaluation
from covey.statistics.scores import Tally

_LOG_ODDS = np.arange(-200, 201) / 20


def candidates(settings: Evaluation) -> list[float]:
    """Probabilities evenly spaced in log odds, and any threshold that the settings state."""
    stated = [settings.threshold] if isinstance(settings.threshold, float) else []
    return sorted({*(1 / (1 + np.exp(-_LOG_ODDS))).round(7).tolist(), *stated})


def histogram(truth: np.ndarray, chance: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Count probabilities of the positive class, by the index of the true class."""
    cells = 2 * np.searchsorted(thresholds, chance.ravel(), side="right") + truth.ravel()
    return np.bincount(cells, minlength=2 * len(thresholds) + 2).reshape(-1, 2)


def decide(probabilities: np.ndarray, positive: int, threshold: float) -> np.ndarray:
    """The class indices for `[samples, 2, ...]`."""
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


def applied(tally: Tally, positive: int, index: int) -> Tally:
    """The tally with the confusion matrices that one of the thresholds gives."""
    found = dict(tally)
    for prefix in ("", "window_"):
        if (counts := tally.get(f"{prefix}histogram")) is not None:
            columns = [counts[: index + 1].sum(0), counts[index + 1 :].sum(0)]
            found[f"{prefix}confusion"] = np.stack(columns if positive else columns[::-1], 1)
    return found


def choose(
    validation: np.ndarray, thresholds: Sequence[float], positive: int, settings: Evaluation
) -> int:
    """The index of the threshold that the settings' rule takes."""
    if settings.blur:
        validation = _blurred(validation, thresholds, settings.blur)
    hits, alarms = _reached(validation, positive)
    events = validation[:, positive].sum()
    if settings.threshold == "recall":
        return int(np.flatnonzero(hits >= settings.least_recall * events - 1e-9).max(initial=0))
    worth = hits / (settings.beta**2 * events + alarms)
    best = np.flatnonzero(worth >= worth.max() - 1e-12)
    return int(best[len(best) // 2])


def curve(counts: np.ndarray, thresholds: Sequence[float], positive: int) -> dict[str, Any] | None:
    """Precision and recall at each threshold where they change, unless nothing is positive."""
    if not (events := counts[:, positive].sum()):
        return None
    hits, alarms = (
        np.append(whole, part)  # a threshold of zero takes everything
        for whole, part in zip((events, counts.sum()), _reached(counts, positive), strict=True)
    )
    kept = counts.any(1)
    precision, recall = hits[kept] / alarms[kept], hits[kept] / events
    return {
        "threshold": np.append(0, thresholds)[kept].tolist(),
        "precision": precision.tolist(),
        "recall": recall.tolist(),
        "average_precision": float(precision @ -np.diff(recall, append=0)),
    }


def _blurred(counts: np.ndarray, thresholds: Sequence[float], deviation: float) -> np.ndarray:
    """Spread each count in log odds, so that one odd event among a few does not decide alone."""
    from scipy.special import logit, ndtr

    edges = logit(thresholds)
    middles = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
    below = ndtr((edges[:, None] - middles) / deviation)
    return np.asarray(np.diff(below, axis=0, prepend=0, append=1) @ counts)


def _reached(counts: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """At each threshold, how many positives reach it, and how many samples of either class."""
    reached = counts[::-1].cumsum(0)[::-1][1:]
    return reached[:, positive], reached.sum(1)
