"""The settings for scoring."""

from typing import Annotated, Literal

from pydantic import Field

from covey.experiment.section import Section
from covey.experiment.values import Count


class Evaluation(Section):
    """When and how the model is scored."""

    every: Count = 1
    unit: Literal["sample", "recording"] = "sample"
    positive: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None
