"""Scores, computed from counts and sums so that pooling clients is exact."""

from collections.abc import Iterable

import numpy as np

from covey.statistics import clinical

Tally = dict[str, np.ndarray]
"""Named sums over some samples. Each `mean:NAME` is a sum that `samples` divides."""

LOWER_IS_BETTER = frozenset({"loss", "mae", "mape", "wape", "rmse"})
CLASSIFICATION = ("accuracy", "macro_f1", "precision", "recall")
REGRESSION = ("mae", "rmse", "mape")


def pool(tallies: Iterable[Tally]) -> Tally:
    """Add tallies, in the order given."""
    total: Tally = {}
    for tally in tallies:
        for key, value in tally.items():
            total[key] = total[key] + value if key in total else value
    return total


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    cells = truth.ravel() * classes + predicted.ravel()
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def errors(truth: np.ndarray, predicted: np.ndarray) -> Tally:
    """The sums behind the regression scores."""
    truth = truth.astype(np.float64).ravel()
    error, nonzero = np.abs(predicted.ravel() - truth), truth != 0
    sums = {
        "values": truth.size,
        "absolute": error.sum(),
        "squared": np.square(error).sum(),
        "nonzero": nonzero.sum(),
        "relative": (error[nonzero] / np.abs(truth[nonzero])).sum(),
    }
    return {key: np.asarray(value, np.float64) for key, value in sums.items()}


def per_class(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall and F1 of each class. One with nothing to divide by is 0."""
    hits, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(true + predicted, 1),
    }


def scores(tally: Tally, positive: int = 1) -> dict[str, float]:
    """Every score that a tally holds. `positive` is the class of interest among two.

    >>> scores({"confusion": np.array([[3, 1], [0, 4]])})["precision"]
    0.8
    """
    found = {}
    if "confusion" in tally:
        counts = np.asarray(tally["confusion"])
        each = per_class(counts)
        found["accuracy"] = counts.trace() / counts.sum()
        found["macro_f1"] = each["f1"][(counts + counts.T).any(axis=0)].mean()
        if len(counts) == 2:
            found |= {name: each[name][positive] for name in ("precision", "recall")}
        if "ranks" in tally:
            found |= clinical.headline(counts, tally["ranks"], positive)
    if "absolute" in tally:
        found["mae"] = tally["absolute"] / tally["values"]
        found["rmse"] = np.sqrt(tally["squared"] / tally["values"])
        if tally["nonzero"]:
            found["mape"] = 100 * tally["relative"] / tally["nonzero"]
        if tally.get("magnitude"):
            found["wape"] = 100 * tally["absolute"] / tally["magnitude"]
    for key, value in tally.items():
        if key.startswith("mean:"):
            found[key.removeprefix("mean:")] = value / tally["samples"]
    return {name: float(value) for name, value in found.items()}
