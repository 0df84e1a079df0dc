"""Every setting of an experiment."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.augmentation_settings import Augmentation
from covey.experiment.availability_settings import Availability
from covey.experiment.compression_settings import Compression
from covey.experiment.data_settings import DataSettings
from covey.experiment.evaluation_settings import Evaluation
from covey.experiment.model_settings import Model
from covey.experiment.personalisation_settings import Personalisation
from covey.experiment.safeguards import Attack, Baselines, Privacy
from covey.experiment.section import BadKey, Only, Section
from covey.experiment.strategy_settings import Strategy
from covey.experiment.values import Count, NonNegative, Positive, Share


class Training(Section):
    """What a client does in a round."""

    epochs: Count | Annotated[float, Field(gt=0, lt=1)] = 1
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

    def steps(self, an_epoch: int) -> int:
        """How many steps a client takes in a round, if an epoch has so many."""
        return max(1, round(self.epochs * an_epoch))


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

    kind: Literal["local", "ray", "flower"] = "local"
    workers: Annotated[int | None, Field(ge=1, le=1024), Only("kind", "local", "ray")] = None
    address: Annotated[str | None, Only("kind", "ray", "flower")] = None
    gpus: Annotated[float, Field(ge=0, le=1), Only("kind", "ray")] = 0.0
    nodes: Annotated[Count | None, Only("kind", "flower")] = None
    joins: dict[str, Count] = Field(default={})


class Experiment(DataSettings):
    """A whole experiment. A setting left at `None` is resolved from the data when a run starts."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count = 20
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    note: str | None = None
    model: Model = Model()
    training: Training = Training()
    augmentation: Augmentation | None = None
    strategy: Strategy = Strategy()
    personalisation: Personalisation | None = None
    evaluation: Evaluation = Evaluation()
    stop: Stop = Stop()
    compression: Compression = Compression()
    privacy: Privacy | None = None
    attack: Attack | None = None
    availability: Availability = Availability()
    baselines: Baselines = Baselines()
    fleet: Fleet = Fleet()

    @classmethod
    def _hint(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Section) and key in type(field.default).model_fields:
                return f"Did you mean '{name}.{key}'?"
        return super()._hint(key)

    @property
    def server_adds_noise(self) -> bool:
        """Whether privacy trusts the server with updates that have no noise yet."""
        return self.privacy is not None and self.privacy.noise == "server"

    def with_(self, section: str, **values: Any) -> Self:
        """A copy in which these keys of one section have these values."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def fill(self, section: str, **defaults: Any) -> Self:
        """The same, for only those keys that are still `None`."""
        old = getattr(self, section)
        return self.with_(section, **{k: v for k, v in defaults.items() if getattr(old, k) is None})
