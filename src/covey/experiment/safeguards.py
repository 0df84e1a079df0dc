"""The settings for privacy, simulated attacks and baselines."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, Positive, Texts

COUNT_NOISE = 10
"""Times the noise multiplier: the deviation of the noise on a client's count of its records."""


class Privacy(Section):
    """Differential privacy over the whole run."""

    unit: Literal["client", "record"] = "client"
    """What is protected: whether one client's data was there at all, or one training record."""
    epsilon: Positive | None = None
    """The budget for all rounds together."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    """Keep it well below one over the number of units."""
    noise_multiplier: Annotated[float, Field(ge=1e-12, le=1e9)] | None = None
    """Give it in place of `epsilon`, and be told the composed budget. With both, `epsilon` is a
    cap."""
    clip: Positive = 1.0
    """The bound on an update's norm, or on a record's gradient."""
    noise: Annotated[Literal["server", "clients"] | None, Only("unit", "client")] = None
    """Who adds the noise. On the clients it needs no trusted server, and costs more accuracy. By
    default `server` for a mean, and otherwise `clients`."""
    sample_rate: Annotated[float, Field(ge=1e-5, le=1), Only("unit", "record")] = 0.1
    """Each record's chance of being in a step. It takes the place of `training.batch_size`, and an
    epoch is 1 / `sample_rate` steps."""
    classes: Texts | None = None
    """The public list of classes, which classification needs."""
    share_scores: bool = False
    """Let real devices send their exact validation and test scores, and give a forecast the band
    that comes from them. Neither has noise, so both are outside the guarantee."""

    @property
    def steps_an_epoch(self) -> int:
        """Of DP-SGD: enough to meet each record once, on average."""
        return round(1 / self.sample_rate)

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if not (self.epsilon or self.noise_multiplier):
            raise BadKey("epsilon", "is needed, or else noise_multiplier.")
        return self


class Attack(Section):
    """Simulated bad clients, to test a defence."""

    kind: Literal["sign-flip", "scale", "noise", "label-flip"] = "sign-flip"
    """`noise` is Gaussian. `label-flip` calls each class the next, and mirrors values about the
    client's mean."""
    fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of clients that attack, drawn by the seed."""
    clients: Texts | None = None
    """Or their names."""
    strength: Annotated[Positive | None, Only("kind", "sign-flip", "scale", "noise")] = None
    """Times the honest update's size. By default 1; for `scale` 1,000; for `noise` 10."""

    @model_validator(mode="after")
    def _has_attackers(self) -> Self:
        if (self.fraction is None) == (self.clients is None):
            raise BadKey("fraction", "or clients must say who attacks, and only one of them.")
        return self


class Baselines(Section):
    """What to compare the federated model with."""

    run: bool = False
    """Also train each client alone, fine-tuned and centralised models, and compare them in the
    report."""
    fine_tune_rounds: Annotated[Count, Only("run", True)] = 3
    """Each of `training.epochs`."""
    fine_tune_lr: Annotated[Positive | None, Only("run", True)] = None
    """By default a fifth of `training.lr`."""
