"""The settings for scoring."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count


class Evaluation(Section):
    """When and how the model is scored."""

    every: Count = 1
    """Rounds between validations. Test data is scored once, at the end."""
    clients: Count = 1000
    """With more clients than this, so many are drawn once by the seed. Only they validate, and only
    their own scores are listed. The test scores are pooled over every client."""
    unit: Literal["sample", "recording"] = "sample"
    """`recording` averages a recording's windows, or a patient's images, into one prediction."""
    clinical: bool | None = None
    """Score sensitivity, specificity and AUROC, which can then serve as `stop.metric`. By default
    true for images."""
    positive: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None
    """With two classes, the one that precision and recall are about. By default the later in
    order."""
    threshold: Literal["f-beta", "recall"] | float | None = None
    """With two classes, the probability from which the positive one is predicted; or a rule that
    chooses it on validation data."""
    beta: Annotated[float, Field(gt=0, le=100), Only("threshold", "f-beta")] = 1.0
    """Above 1 favours recall."""
    blur: Annotated[float, Field(ge=0, le=5), Only("threshold", "f-beta")] = 0.0
    """The deviation, in log odds, by which the counts are smoothed first."""
    least_recall: Annotated[float, Field(gt=0, le=1), Only("threshold", "recall")] = 0.9
    """The validation recall to reach."""
    motion_floor: bool | None = None
    """Fit floors under which a still person raises no class. By default true with the `motion`
    features."""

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
