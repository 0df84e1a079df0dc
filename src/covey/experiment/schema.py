"""Every setting of an experiment."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from covey.experiment.section import BadKey, Only, Section


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int) else item for item in values]


Texts = Annotated[list[str], BeforeValidator(_as_texts)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, lt=1)]

_RECORDINGS = Only("format", "intel5300", "custom")


class Data(Section):
    """Where the files are, and what their paths mean."""

    format: Literal["npz", "intel5300", "custom"] = "npz"
    path: Path | None = None
    reader: Annotated[str | None, Only("format", "custom")] = None
    pattern: Annotated[str | None, _RECORDINGS] = None
    client: Annotated[Texts | None, _RECORDINGS] = None
    cache: Annotated[bool, _RECORDINGS] = True

    @property
    def recordings(self) -> bool:
        """Whether the files are raw recordings, as against ready samples."""
        return self.format != "npz"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.recordings and not self.pattern:
            raise BadKey("pattern", 'is needed, such as "{room}/{label}/{person}_{trial}.dat".')
        if self.format == "custom" and not self.reader:
            raise BadKey("reader", 'is needed, such as "readers.py:read".')
        return self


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


class Scaling(Section):
    """Scaling, fitted on statistics of the clients' training data."""

    inputs: Literal["none", "standard", "minmax"] = "none"
    per: Annotated[Literal["channel", "feature", "all"], Only("inputs", "standard", "minmax")] = (
        "channel"
    )
    target: Literal["none", "standard", "minmax"] = "none"


class Split(Section):
    """How test and validation data are set aside."""

    kind: Literal["recording", "time", "holdout", "given", "random", "none"] | None = None
    test: Annotated[Share, Only("kind", None, "recording", "time", "random")] = 0.2
    validation: Share | None = None
    holdout: Annotated[dict[str, Texts] | None, Only("kind", None, "holdout")] = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.kind == "holdout" and not (self.holdout and all(self.holdout.values())):
            raise BadKey("holdout", 'is needed, such as { room = "bedroom" }.')
        if self.kind == "none" and self.validation:
            raise BadKey("validation", "has no effect when kind is 'none'.")
        if "test" not in self.idle(dict(self)) and self.test + (self.validation or 0) >= 1:
            raise BadKey("test", "plus validation leaves nothing to train on.")
        return self


class Partition(Section):
    """Who holds which data. Every kind but `field` pools the data, so it is for simulation."""

    kind: Literal["field", "iid", "dirichlet", "classes"] = "field"
    clients: Annotated[Count, Only("kind", "iid", "dirichlet", "classes")] = 10
    alpha: Annotated[Positive, Only("kind", "dirichlet")] = 0.5
    min_size: Annotated[Count, Only("kind", "dirichlet")] = 2
    classes: Annotated[Count, Only("kind", "classes")] = 2


class Model(Section):
    """The network."""

    name: Literal["dense", "conv1d"] | None = None
    factory: str | None = None
    hidden: Annotated[list[Count] | None, Only("name", "dense", "conv1d")] = None
    dropout: Annotated[Share | None, Only("name", "dense", "conv1d")] = None
    weights: Path | None = None
    local: Texts = Field(default=[])
    frozen: Texts = Field(default=[])

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name and self.factory:
            raise BadKey("factory", "and name both choose the model. Keep one.")
        return self


class Training(Section):
    """What a client does in a round."""

    epochs: Count = 1
    batch_size: Count = 32
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: NonNegative = 0.01
    momentum: Annotated[Share, Only("optimizer", "sgd")] = 0.0
    weight_decay: NonNegative = 0.0
    l2: NonNegative = 0.0
    activity_l1: NonNegative = 0.0
    schedule: Literal["constant", "cosine", "exponential"] = "constant"
    decay_rounds: Annotated[Count | None, Only("schedule", "cosine", "exponential")] = None
    decay_to: Annotated[float, Field(gt=0, le=1), Only("schedule", "cosine", "exponential")] = 0.01
    loss: Literal["cross-entropy", "mse", "mae", "huber"] | None = None
    label_smoothing: Annotated[Share, Only("loss", None, "cross-entropy")] = 0.0
    class_weights: Literal["none", "balanced"] | dict[str, Positive] = "none"


class Strategy(Section):
    """How the clients' work is combined."""

    name: Literal["fedavg", "fedprox", "scaffold"] | None = None
    factory: str | None = None
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    mu: Annotated[NonNegative, Only("name", "fedprox")] = 0.01

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name and self.factory:
            raise BadKey("factory", "and name both choose the strategy. Keep one.")
        return self


class Evaluation(Section):
    """When and how the model is scored."""

    every: Count = 1
    unit: Literal["sample", "recording"] = "sample"
    positive: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None


class Stop(Section):
    """Ending early, on a score that never comes from test data."""

    metric: str | None = None
    on: Literal["validation", "train"] = "validation"
    goal: Literal["max", "min"] | None = None
    target: float | None = None
    patience: Count | None = None
    min_change: NonNegative = 0.0

    @property
    def active(self) -> bool:
        """Whether there is a rule at all."""
        return self.target is not None or self.patience is not None

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not self.active and self.model_fields_set:
            raise BadKey(min(self.model_fields_set), "has no effect without target or patience.")
        if self.min_change and not self.patience:
            raise BadKey("min_change", "has no effect without patience.")
        return self

    def table(self) -> dict[str, Any]:
        """Nothing, unless there is a rule."""
        return super().table() if self.active else {}


class Fleet(Section):
    """Where the clients run."""

    kind: Literal["local"] = "local"
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None


class Experiment(Section):
    """A whole experiment. A setting left at `None` is resolved from the data when a run starts."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count = 20
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    note: str | None = None
    data: Data = Data()
    signal: Signal | None = None
    scaling: Scaling = Scaling()
    split: Split = Split()
    partition: Partition = Partition()
    model: Model = Model()
    training: Training = Training()
    strategy: Strategy = Strategy()
    evaluation: Evaluation = Evaluation()
    stop: Stop = Stop()
    fleet: Fleet = Fleet()

    @classmethod
    def _hint(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Section) and key in type(field.default).model_fields:
                return f"Did you mean '{name}.{key}'?"
        return super()._hint(key)

    @model_validator(mode="after")
    def _signal_needs_recordings(self) -> Self:
        if self.signal and not self.data.recordings:
            raise BadKey("signal", "has no effect on ready samples, only on recordings.")
        return self

    def with_(self, section: str, **values: Any) -> Self:
        """A copy in which these keys of one section have these values."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def fill(self, section: str, **defaults: Any) -> Self:
        """The same, for only those keys that are still `None`."""
        old = getattr(self, section)
        return self.with_(section, **{k: v for k, v in defaults.items() if getattr(old, k) is None})
