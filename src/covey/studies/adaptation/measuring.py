"""What an adaptation gained, forgot and cost."""

from typing import Any

import numpy as np

from covey.data.samples import Samples, join
from covey.inference.predictor import Predictor
from covey.runs.folder import RunFolder
from covey.statistics.scores import confusion, errors, scores
from covey.studies.adaptation import rows


def change(before: Predictor, after: Predictor, clients: rows.Clients) -> dict[str, Any] | None:
    """Two models' scores on the same untrained data, pooled and for each client."""
    own = {name: join([*data.values()]) for name, data in clients.items()}
    if not own:
        return None
    models = {"before": before, "after": after}
    pairs = {
        k: {name: _pairs(model, it) for name, it in own.items()} for k, model in models.items()
    }

    def over(*names: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, model in models.items():
            truth, predicted = (np.concatenate([pairs[key][n][i] for n in names]) for i in (0, 1))
            found |= {"count": len(truth), key: _scores(model, truth, predicted)}
        return found

    return over(*own) | {"per_client": {name: over(name) for name in own}}


def _pairs(model: Predictor, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The truth and the prediction for each unit that the run scores."""
    blocks = np.array_split(np.arange(len(samples)), -(-len(samples) // 1024))
    outputs, truth = np.concatenate([model.outputs(samples.inputs(it)) for it in blocks]), samples.y
    if model.experiment.evaluation.unit == "recording":
        first, unit = samples.units()
        votes = np.zeros((len(first), outputs.shape[1]))
        np.add.at(votes, unit, outputs)
        outputs, truth = votes / np.bincount(unit)[:, None], truth[first]
    return truth, model.labels(outputs)


def _scores(model: Predictor, truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    problem = model.network.problem
    if problem.classes is None:
        return scores(errors(truth, predicted))
    counts = confusion(problem.indices(truth), problem.indices(predicted), len(problem.classes))
    return scores({"confusion": counts}, problem.positive)


def cost(folder: RunFolder) -> dict[str, Any]:
    """What a run that has ended spent on its rounds, and the test scores that it reached."""
    summary, experiment = folder.summary() or {}, folder.experiment()
    held = {
        k: it.samples["train"] for k, it in folder.facts().holdings.items() if "train" in it.samples
    }
    samples = 0.0
    for record in folder.records():
        there = [n for k, n in held.items() if experiment.fleet.joins.get(k, 1) <= record["round"]]
        # The log counts the clients that were drawn, so a part of them counts at their mean size.
        samples += experiment.training.epochs * record["clients"] * sum(there) / len(there)
    return {
        **{key: summary[key] for key in ("status", "rounds", "seconds", "metrics")},
        "samples": round(samples),
        "bytes": summary["bytes_up"] + summary["bytes_down"],
    }
