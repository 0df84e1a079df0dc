"""A client's answer to `Measure`: statistics of its training data that merge across clients."""

import numpy as np
import torch

from covey.data.samples import Samples
from covey.experiment.schema import Experiment
from covey.statistics import floors
from covey.statistics.discriminants import scatter
from covey.statistics.holdings import Problem
from covey.statistics.moments import Moments
from covey.statistics.scores import Tally

_MEASURED_AT_ONCE = 256


def measure(experiment: Experiment, problem: Problem, samples: Samples) -> Tally:
    """What discriminant analysis needs of one client's samples; once fitted, what scaling does."""
    if (projection := problem.projection) and not projection.fitted:
        x = samples.inputs(np.arange(len(samples)))["x"][:, : projection.inputs, 0]
        return scatter(x, problem.indices(samples.y), len(problem.classes or ()))
    scaling = experiment.scaling
    found: dict[str, Moments] = {}
    if scaling.target != "none" and not scaling.target_bounds:
        found["target"] = Moments.of(samples.y, "feature")
    scaled = [key for key, layout in samples.layouts()[0].items() if layout.kind != "bool"]
    fitted = scaling.inputs != "none" and not scaling.bounds
    torch.default_generator.manual_seed(0)  # reading may augment
    for start in range(0, len(samples), _MEASURED_AT_ONCE) if fitted else ():
        rows = np.arange(start, min(start + _MEASURED_AT_ONCE, len(samples)))
        inputs = problem.project(samples.inputs(rows))
        for key in scaled:
            own, label = Moments.of(inputs[key], scaling.per), f"input/{key}"
            found[label] = found[label] + own if label in found else own
    tally = {f"{key}/{part}": it for key in found for part, it in vars(found[key]).items()}
    if floors.wanted(experiment):
        rows, place = (
            np.arange(len(samples)),
            floors.feature(experiment, problem.inputs["x"].shape[0]),
        )
        unit = samples.units()[1] if experiment.evaluation.unit == "recording" else rows
        motion, y = samples.inputs(rows)["x"][:, place, 0], problem.indices(samples.y)
        tally["motion"] = floors.sums(motion, y, unit, len(problem.classes or ()))
    return tally
