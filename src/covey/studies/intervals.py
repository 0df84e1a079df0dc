"""Means, with t intervals that repeats do not narrow."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from scipy.special import stdtrit

LEVEL = 0.95


def estimate(scores: Sequence[float | None], folds: int) -> dict[str, float | None] | None:
    """The mean and its interval, of scores that are listed seed by seed and then fold by fold.

    With folds, the interval is over them. Another seed tests on the same data again, so it refines
    the variance between folds and adds no degree of freedom. If a score is missing there is no
    mean, because that of the others would hide the worst case.

    >>> {key: round(value, 2) for key, value in estimate([1, 2, 3], folds=3).items()}
    {'mean': 2.0, 'low': -0.48, 'high': 4.48}
    """
    known = [score for score in scores if score is not None]
    if len(known) < len(scores):
        return None
    mean, count = fmean(known), folds if folds > 1 else len(known)
    if count < 2:
        return {"mean": mean, "low": None, "high": None}
    spread = fmean(variance(known[at : at + count]) for at in range(0, len(known), count))
    half = float(stdtrit(count - 1, (1 + LEVEL) / 2)) * math.sqrt(spread / count)
    return {"mean": mean, "low": mean - half, "high": mean + half}


def meaning(folds: int, seeds: int) -> str:
    """What the means and intervals are over, in a sentence."""
    interval = f"with {LEVEL:.0%} t intervals"
    if folds > 1 and seeds > 1:
        return f"Means over {folds} folds and {seeds} seeds, {interval} over the {folds} folds."
    if folds > 1:
        return f"Means over {folds} folds, {interval}."
    if seeds > 1:
        return f"Means over {seeds} seeds, {interval}."
    return "Each score is of one run, so there are no intervals."
