"""Which scores a run has."""

from collections.abc import Sized

from covey.experiment.schema import Experiment
from covey.statistics.scores import CLASSIFICATION, REGRESSION


def metric_names(experiment: Experiment, classes: Sized | None) -> list[str]:
    """The built-in scores of a problem, with the usual one first."""
    if classes:
        return [*CLASSIFICATION[: 4 if len(classes) == 2 else 2], "loss"]
    return [*REGRESSION, *["wape"] * bool(experiment.forecast), "loss"]
