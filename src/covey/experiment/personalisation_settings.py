"""The settings for personal models."""

from typing import Annotated, Literal

from covey.experiment.section import Only, Section
from covey.experiment.values import Count, Positive

_FINE_TUNING = Only("method", "fine-tune")


class Personalisation(Section):
    """How each client gets a model of its own."""

    method: Literal["fine-tune", "head", "batchnorm"] = "fine-tune"
    """Each client trains the final model on, or keeps its own last layer, or keeps its own
    normalisation layers."""
    rounds: Annotated[Count, _FINE_TUNING] = 5
    """The rounds that each client trains alone, each of `training.epochs`."""
    lr: Annotated[Positive | None, _FINE_TUNING] = None
    """Their constant learning rate. By default a fifth of `training.lr`."""
    compare: bool | None = None
    """Also train the models to compare with, which doubles or triples the time. By default true,
    but false under privacy."""
