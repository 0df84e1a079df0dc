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
    epsilon: Positive | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    noise_multiplier: Annotated[float, Field(ge=1e-12, le=1e9)] | None = None
    clip: Positive = 1.0
    noise: Annotated[Literal["server", "clients"] | None, Only("unit", "client")] = None
    sample_rate: Annotated[float, Field(ge=1e-5, le=1), Only("unit", "record")] = 0.1
    classes: Texts | None = None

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
    fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    clients: Texts | None = None
    strength: Annotated[Positive | None, Only("kind", "sign-flip", "scale", "noise")] = None

    @model_validator(mode="after")
    def _has_attackers(self) -> Self:
        if (self.fraction is None) == (self.clients is None):
            raise BadKey("fraction", "or clients must say who attacks, and only one of them.")
        return self


class Baselines(Section):
    """What to compare the federated model with."""

    run: bool = False
    fine_tune_rounds: Annotated[Count, Only("run", True)] = 3
    fine_tune_lr: Annotated[Positive | None, Only("run", True)] = None
