"""Linear discriminant analysis from statistics that add up, so that clients share one basis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from covey.errors import CoveyError
from covey.statistics.scores import Tally

_CHUNK = 1 << 22  # values at a time, which bounds the float64 copies
_NEGLIGIBLE = 1e-12  # of the best direction's separation


@dataclass(frozen=True)
class Projection:
    """Replaces the first `inputs` values of a sample by its `outputs` discriminants.

    Its sizes are settled before it is fitted, since the model is built from them.
    """

    inputs: int
    outputs: int
    centre: list[float] = field(default_factory=list)
    directions: list[list[float]] = field(default_factory=list)

    @property
    def fitted(self) -> bool:
        """Whether it has its directions."""
        return bool(self.directions)

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """Project `[samples, values, 1]`. Before fitting, the discriminants are zero."""
        found = np.zeros((len(samples), self.outputs, 1), samples.dtype)
        if self.fitted:
            centre, directions = np.array(self.centre), np.array(self.directions)
            for part in _chunks(len(samples), self.inputs):
                found[part, :, 0] = (samples[part, : self.inputs, 0] - centre) @ directions.T
        return np.concatenate([found, samples[:, self.inputs :]], 1)


def scatter(x: np.ndarray, y: np.ndarray, classes: int) -> Tally:
    """One client's count and sum for each class index, and its scatter about their means."""
    counts, sums = np.bincount(y, minlength=classes), np.zeros((classes, x.shape[1]))
    for label in np.flatnonzero(counts):
        sums[label] = x[y == label].sum(0, np.float64)
    means, within = _means(counts, sums), np.zeros((x.shape[1], x.shape[1]))
    for part in _chunks(*x.shape):
        centred = x[part] - means[y[part]]  # raw products cancel badly for large readings
        within += centred.T @ centred
    return {"counts": counts, "sums": sums, "scatter": within}


def fit(projection: Projection, clients: Sequence[Tally], shrinkage: float) -> Projection:
    """The directions that best part the classes, each with unit variance within a class.

    That variance is shrunk, as (1 - shrinkage)·Σ + shrinkage·mean(diag Σ)·I.
    """
    from scipy.linalg import LinAlgError, cho_factor, cho_solve

    counts, sums, within = (
        np.asarray(sum(own[key] for own in clients)) for key in ("counts", "sums", "scatter")
    )
    means, centre = _means(counts, sums), sums.sum(0) / counts.sum()
    for own in clients:  # each measured about its own class means
        gaps = (_means(own["counts"], own["sums"]) - means) * np.sqrt(own["counts"])[:, None]
        within += gaps.T @ gaps
    even = within.trace() / len(within) * np.eye(len(within))
    covariance = ((1 - shrinkage) * within + shrinkage * even) / counts.sum()
    # The scatter between classes is spread.T @ spread, so the eigenproblem is classes by classes.
    spread = (means - centre) * np.sqrt(counts / counts.sum())[:, None]
    try:
        solved = cho_solve(cho_factor(covariance), spread.T)
    except LinAlgError:
        raise CoveyError(
            "signal.lda: some features do not vary on their own within a class. Raise "
            "signal.lda_shrinkage, or give more training data."
        ) from None
    values, vectors = (
        it[..., ::-1][..., : projection.outputs] for it in np.linalg.eigh(spread @ solved)
    )
    # A class without training data leaves a direction that rounding would choose; it becomes zero.
    lengths = np.sqrt(np.where(values > _NEGLIGIBLE * abs(values[0]), values, np.inf))
    directions = (solved @ vectors / lengths).T
    largest = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], 1)
    signed = directions * np.sign(largest)  # an eigenvector's sign is arbitrary
    return replace(projection, centre=centre.tolist(), directions=signed.tolist())


def _means(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.asarray(sums / np.maximum(counts, 1)[:, None])


def _chunks(rows: int, width: int) -> list[slice]:
    step = max(1, _CHUNK // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
