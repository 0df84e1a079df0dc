"""The settings for scoring."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count


class Evaluation(Section):
    """When and how the model is scored."""

    every: Count = 1
    unit: Literal["sample", "recording"] = "sample"
    clinical: bool | None = None
    """Whether to score sensitivity, specificity and AUROC. Unless stated, images are."""
    positive: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None
    threshold: Literal["f-beta", "recall"] | float | None = None
    beta: Annotated[float, Field(gt=0, le=100), Only("threshold", "f-beta")] = 1.0
    blur: Annotated[float, Field(ge=0, le=5), Only("threshold", "f-beta")] = 0.0
    least_recall: Annotated[float, Field(gt=0, le=1), Only("threshold", "recall")] = 0.9
    motion_floor: bool | None = None

    @property
    def chooses_threshold(self) -> bool:
        """Whether the threshold comes from validation data."""
        return isinstance(self.threshold, str)

    @model_validator(mode="before")
    @classmethod
    def _a_rule_or_a_probability(cls, table: Any) -> Any:
        value = table.get("threshold") if isinstance(table, Mapping) else None
        if value in (None, "f-beta", "recall") or (isinstance(value, float) and 0 < value < 1):
            return table
        raise BadKey("threshold", "must be 'f-beta', 'recall', or a probability between 0 and 1.")
