"""The settings that turn a recording into windows."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Section
from covey.experiment.values import NonNegative, Positive


class Signal(Section):
    """How a recording becomes windows. Times are in seconds."""

    rate: Annotated[float, Field(gt=0, le=100_000)] = 20.0
    max_gap: Annotated[float, Field(gt=0, le=86_400)] = 1.0
    rolling_mean: NonNegative = 0.0
    features: Literal["motion", "amplitude"] = "motion"
    window: Positive = 2.0
    step: Positive | None = None

    @model_validator(mode="after")
    def _on_the_clock(self) -> Self:
        for key, least in (("window", 1), ("step", 1), ("rolling_mean", 2)):
            if (seconds := getattr(self, key)) and round(seconds * self.rate) < least:
                raise BadKey(key, f"must be at least {least / self.rate:g} s at this rate.")
        return self
