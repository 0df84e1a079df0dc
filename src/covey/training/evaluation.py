"""Score a network on one client's samples, as sums that the server can pool."""

from collections.abc import Mapping

import numpy as np
import torch

from covey.data.samples import Samples
from covey.errors import CoveyError
from covey.models.building import OnBatch
from covey.statistics import forecasts, ranks, thresholds
from covey.statistics.holdings import Problem
from covey.statistics.scores import Tally, confusion, errors, pool
from covey.training.batches import TARGET, Rows
from covey.training.objective import Objective


@torch.no_grad()
def evaluate(
    objective: Objective,
    rows: Rows,
    samples: Samples,
    metrics: Mapping[str, OnBatch],
    by_recording: bool,
) -> Tally:
    """The sums behind every score.

    With `by_recording`, a recording's windows are averaged into one prediction, as `covey predict`
    does, and the counts by window are kept under `window_`.
    """
    network = objective.network
    network.module.eval()
    classes = network.problem.classes
    first, unit = samples.units() if by_recording else (None, None)
    votes = np.zeros((0 if first is None else len(first), len(classes or ())))
    total: Tally = {}
    for index in torch.arange(len(rows), device=network.device).split(network.batch_size):
        batch, positions = rows.take(index), index.numpy(force=True)
        output, y = network(batch), batch[TARGET]
        predicted = network.decode(output)
        if (problem := network.problem).floors and problem.thresholds:
            x = samples.inputs(positions)["x"]
            predicted = problem.floors.applied(x, predicted, problem.positive)
        tally = {"samples": np.asarray(len(y)), "mean:loss": _sum(objective.loss(output, y), y)}
        truth = samples.y[positions]
        if samples.loads is not None:
            loads = samples.loads[positions]
            truth, predicted = loads["actual"].copy(), forecasts.as_load(loads, predicted)
            tally |= forecasts.tally(loads, predicted)
        elif classes is None:
            tally |= errors(truth, predicted)
        else:
            tally |= _counts(y.numpy(force=True), predicted, network.problem)
            if unit is not None:
                np.add.at(votes, unit[positions], predicted)
        for name, metric in metrics.items():
            if classes is None:  # in the targets' own units, like the built-in scores
                output, y = torch.from_numpy(predicted), torch.tensor(truth)
            tally[f"mean:{name}"] = _sum(metric(output, y), y)
        total = pool([total, tally])
    if first is not None and unit is not None and classes is not None:
        truth = rows.columns[TARGET].numpy(force=True)
        if (truth != truth[first][unit]).any():
            raise CoveyError("evaluation.unit 'recording' needs one label for each recording.")
        whole = _counts(truth[first], votes / np.bincount(unit)[:, None], network.problem)
        total |= {f"window_{key}": total[key] for key in whole if key != "ranks"} | whole
    return total


def _counts(truth: np.ndarray, probabilities: np.ndarray, problem: Problem) -> Tally:
    counts = {"confusion": confusion(truth, probabilities.argmax(1), len(problem.classes or ()))}
    if problem.thresholds:
        chance = probabilities[:, problem.positive]
        counts["histogram"] = thresholds.histogram(truth, chance, problem.thresholds)
    if problem.ranked:
        counts["ranks"] = ranks.histogram(truth, probabilities)
    return counts


def _sum(values: object, y: torch.Tensor) -> np.ndarray:
    """The batch's total, from its mean or from a value for each sample."""
    return np.asarray(torch.as_tensor(values).double().mean().item() * len(y))
