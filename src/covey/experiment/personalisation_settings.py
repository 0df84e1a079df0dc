"""The settings for personal models."""

from typing import Annotated, Literal

from covey.experiment.section import Only, Section
from covey.experiment.values import Count, Positive

_FINE_TUNING = Only("method", "fine-tune")


class Personalisation(Section):
    """How each client gets a model of its own."""

    method: Literal["fine-tune", "head", "batchnorm"] = "fine-tune"
    rounds: Annotated[Count, _FINE_TUNING] = 5
    lr: Annotated[Positive | None, _FINE_TUNING] = None
    compare: bool | None = None
    """Whether to train the other models that the personal ones are set beside."""
