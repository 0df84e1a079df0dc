"""The settings that set samples aside, scale them and deal them out."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.table_settings import Range
from covey.experiment.values import Count, Positive, Share, Texts


class Scaling(Section):
    """Scaling, fitted on the count, mean, spread and range of each client's training data."""

    inputs: Literal["none", "standard", "minmax"] = "none"
    """How to scale the inputs."""
    per: Annotated[Literal["channel", "feature", "all"], Only("inputs", "standard", "minmax")] = (
        "channel"
    )
    """One scale for each entry of a sample's first axis (`channel`), of its last (`feature`), or
    for `all`."""
    target: Literal["none", "standard", "minmax"] = "none"
    """How to scale a regression's target. Scores and predictions stay in its own units."""
    bounds: Annotated[Range | list[Range] | None, Only("inputs", "minmax")] = None
    """A public `[low, high]` for the inputs, or one for each channel, in place of the fitted
    range."""
    target_bounds: Annotated[Range | None, Only("target", "minmax")] = None
    """The same for the target."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        each = self.bounds if isinstance(self.bounds, list) else [self.bounds]
        for key, ranges in (("bounds", each), ("target_bounds", [self.target_bounds])):
            if not ranges or any(it and it[0] >= it[1] for it in ranges):
                raise BadKey(key, "must be [low, high], with low below high.")
        return self


class Split(Section):
    """How test and validation data are set aside."""

    kind: Literal["recording", "time", "holdout", "given", "random", "none"] | None = None
    """What the test set is. By default `given` where the data has a split, `holdout` with that key,
    `time` for a forecast, `none` for arrays without recording ids, and otherwise `recording`."""
    test: Annotated[Share, Only("kind", None, "recording", "time", "random")] = 0.2
    """The share to test on."""
    validation: Share | None = None
    """The share of the training side to validate on. By default 0.1; but 0 for `none`, and for
    `given` unless `[stop]` needs it."""
    stratified: Annotated[
        bool | None, Only("kind", None, "recording", "random", "holdout", "given")
    ] = None
    """Share out each class in proportion. If false, each recording or row has a draw of its own.
    That is the default under record-level privacy, and with a field `rx` or `position`, where files
    that differ only in it then fall on one side."""
    folds: Annotated[Count | None, Field(ge=2), Only("kind", None, "recording", "random")] = None
    """Cut the data into so many parts, in place of `test`."""
    fold: Annotated[Count | None, Only("kind", None, "recording", "random")] = None
    """Which part to test on, from 1."""
    holdout: Annotated[dict[str, Texts] | None, Only("kind", None, "holdout")] = None
    """What to test on, such as `{ room = "bedroom" }` or `{ person = ["p1", "p2"] }`. Ready samples
    have the field `client`. For recordings, `"last"` is each client's own highest value."""

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.kind == "holdout" and not (self.holdout and all(self.holdout.values())):
            raise BadKey("holdout", 'is needed, such as { room = "bedroom" }.')
        if bool(self.folds) != bool(self.fold) or (self.fold or 0) > (self.folds or 0):
            raise BadKey("fold", "must be one of 1 to folds, and both are needed.")
        if self.kind == "none" and self.validation:
            raise BadKey("validation", "has no effect when kind is 'none'.")
        if "test" not in self.idle(dict(self)) and self.test + (self.validation or 0) >= 1:
            raise BadKey("test", "plus validation leaves nothing to train on.")
        return self


class Partition(Section):
    """Who holds which data. Every kind but `field` pools the data, so it is for simulation."""

    kind: Literal["field", "iid", "dirichlet", "classes"] = "field"
    """`field` keeps the data's own clients. The others deal the data out again after the split,
    with recordings kept whole."""
    clients: Annotated[Count, Only("kind", "iid", "dirichlet", "classes")] = 10
    """How many. With `iid`, 1 is centralised training."""
    alpha: Annotated[Positive, Only("kind", "dirichlet")] = 0.5
    """Smaller is more skewed."""
    min_size: Annotated[Count, Only("kind", "dirichlet")] = 2
    """The fewest training recordings or samples that a client gets."""
    classes: Annotated[Count, Only("kind", "classes")] = 2
    """How many classes each client holds."""
