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
    """Passes over a client's data in a round. Below 1, a fresh random share of it, in whole
    batches."""
    batch_size: Count = 32
    """With BatchNorm, a lone last sample joins the batch before."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """It starts afresh each round."""
    lr: NonNegative = 0.01
    """The learning rate."""
    momentum: Annotated[Share, Only("optimizer", "sgd")] = 0.0
    """As in `torch.optim`."""
    weight_decay: NonNegative = 0.0
    """As in `torch.optim`."""
    l2: NonNegative = 0.0
    """Adds this times the summed squares of the weights to the loss, sparing biases and other
    vectors."""
    activity_l1: NonNegative = 0.0
    """Adds this times a sample's summed `nn.ReLU` outputs to the loss."""
    schedule: Literal["constant", "cosine", "exponential"] = "constant"
    """How the learning rate falls, by round."""
    decay_rounds: Annotated[Count | None, Only("schedule", "cosine", "exponential")] = None
    """The round in which the rate reaches its floor, by default `rounds`. Resuming with more rounds
    keeps it."""
    decay_to: Annotated[float, Field(gt=0, le=1), Only("schedule", "cosine", "exponential")] = 0.01
    """The floor, as a share of `lr`."""
    loss: Literal["cross-entropy", "mse", "mae", "huber"] | None = None
    """By default `cross-entropy`, or `mse` for regression. On classes, the others compare the
    softmax with one-hot labels."""
    label_smoothing: Annotated[Share, Only("loss", None, "cross-entropy")] = 0.0
    """As in `torch.nn.CrossEntropyLoss`."""
    class_weights: Literal["none", "balanced"] | dict[str, Positive] = "none"
    """`balanced` comes from all clients' counts. Or a table, such as `{ fall = 3 }`."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` trains under `torch.autocast`, while weights, updates, the loss and scoring stay
    in float32. It pays for large models on hardware that has bfloat16, and slows small ones."""

    def steps(self, an_epoch: int) -> int:
        """How many steps a client takes in a round, if an epoch has so many."""
        return max(1, round(self.epochs * an_epoch))


class Stop(Section):
    """Ending early, on a score that never comes from test data."""

    metric: str | None = None
    """Any of the run's scores. By default `accuracy` or `mae` with a target, and otherwise
    `loss`."""
    on: Literal["validation", "train"] = "validation"
    """The split that is scored."""
    goal: Literal["max", "min"] | None = None
    """Needed for a metric of your own."""
    target: float | None = None
    """Stop when the metric reaches this."""
    patience: Count | None = None
    """Stop after so many rounds without improvement."""
    min_change: NonNegative = 0.0
    """What counts as improvement."""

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
    """Simulated clients on this machine or on Ray, or Flower's nodes. For real devices, use
    `covey serve`."""
    workers: Annotated[int | None, Field(ge=1, le=1024), Only("kind", "local", "ray")] = None
    """By default every core. With fewer clients than this, each gets several threads."""
    address: Annotated[str | None, Only("kind", "ray", "flower")] = None
    """A Ray cluster's address; by default one is started. Or a SuperLink's name in Flower's
    `config.toml`."""
    gpus: Annotated[float, Field(ge=0, le=1), Only("kind", "ray")] = 0.0
    """Each worker's share of a GPU."""
    nodes: Annotated[Count | None, Only("kind", "flower")] = None
    """How many nodes to wait for. By default those that are online."""
    joins: dict[str, Count] = Field(default={})
    """Clients that join late, each with its first round, such as `{ kitchen = 11 }`. Scaling is
    fitted without them."""


class Experiment(DataSettings):
    """A whole experiment. A setting left at `None` is resolved from the data when a run starts."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """All randomness derives from it, except privacy's."""
    rounds: Count = 20
    """How many rounds to train for."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if torch finds one."""
    note: str | None = None
    """Text to show at the top of the report."""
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

    @property
    def keeps_scores(self) -> bool:
        """Whether scores, which have no noise, stay with whoever holds the data."""
        return self.privacy is not None and not self.privacy.share_scores

    def with_(self, section: str, **values: Any) -> Self:
        """A copy in which these keys of one section have these values."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def fill(self, section: str, **defaults: Any) -> Self:
        """The same, for only those keys that are still `None`."""
        old = getattr(self, section)
        return self.with_(section, **{k: v for k, v in defaults.items() if getattr(old, k) is None})
