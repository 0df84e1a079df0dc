"""Which scores a run has."""

from collections.abc import Sized

from covey.experiment.schema import Experiment
from covey.statistics import clinical
from covey.statistics.scores import CLASSIFICATION, REGRESSION


def is_clinical(experiment: Experiment) -> bool:
    """Whether a classification has sensitivity, specificity and AUROC."""
    stated = experiment.evaluation.clinical
    return experiment.data.format == "images" if stated is None else stated


def metric_names(experiment: Experiment, classes: Sized | None) -> list[str]:
    """The built-in scores of a problem, with the usual one first."""
    if classes:
        usual = CLASSIFICATION[: 4 if len(classes) == 2 else 2]
        return [*usual, *clinical.NAMES * is_clinical(experiment), "loss"]
    return [*REGRESSION, *["wape"] * bool(experiment.forecast), "loss"]
