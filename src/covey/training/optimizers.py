"""Local optimisers, for one client or a stack of them. They start afresh each round."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch

from covey.experiment.schema import Training
from covey.models.state import Tensors
from covey.updates.drift import Drift

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8

_EXTRAS = ("first", "second", "anchors", "offsets", "gradient_sums")


class Rates(NamedTuple):
    """The numbers of a step that may change from one step or round to the next."""

    step: float
    shrink: float
    epsilon: float
    pull: float


def decay(settings: Training, stacked: torch.Tensor) -> float:
    """What share of a parameter joins its gradient. `l2` spares biases and other vectors."""
    coupled = settings.weight_decay * (settings.optimizer != "adamw")
    return coupled + 2 * settings.l2 * (stacked.ndim > 2)


@dataclass(frozen=True)
class Optimizer:
    """Parameters, with all that their steps need. Every tensor is held under its parameter's name.

    Attributes:
        first: A running mean of the gradient, for momentum and Adam.
        second: Adam's running mean of its square.
        anchors: What `pull` pulls towards.
    """

    settings: Training
    decay: dict[str, float]
    pull: float
    values: Tensors
    first: Tensors
    second: Tensors
    anchors: Tensors
    offsets: Tensors
    gradient_sums: Tensors

    @staticmethod
    def start(
        settings: Training, values: Tensors, start: Tensors, drift: Drift, spared: Collection[str]
    ) -> "Optimizer":
        """For stacked parameters, of which the drift leaves those in `spared` alone."""

        def zeros(names: Collection[str]) -> Tensors:
            return {name: torch.zeros_like(values[name]) for name in names}

        if not drift.momentum:
            settings = settings.model_copy(update={"momentum": 0.0})
        adam, bent = settings.optimizer != "sgd", [name for name in values if name not in spared]
        return Optimizer(
            settings,
            {name: rate for name, value in values.items() if (rate := decay(settings, value))},
            drift.pull,
            values,
            first=zeros(values if adam or settings.momentum else ()),
            second=zeros(values if adam else ()),
            anchors={name: start[name] for name in bent if drift.pull},
            offsets={name: drift.offset[name] for name in bent if name in drift.offset},
            gradient_sums=zeros(bent if drift.track == "steps" else ()),
        )

    def of(self, clients: int | slice) -> "Optimizer":
        """A view of one client, without the leading axis, or of several."""
        return self.mapped(lambda _, tensor: tensor[clients])

    def mapped(self, function: Callable[[str, torch.Tensor], torch.Tensor]) -> "Optimizer":
        """With each tensor replaced by a function of its parameter's name and itself."""
        parts = {
            part: {name: function(name, tensor) for name, tensor in getattr(self, part).items()}
            for part in ("values", *_EXTRAS)
        }
        return replace(self, **parts)  # type: ignore[arg-type]

    def extras(self) -> list[tuple[str, torch.Tensor]]:
        """Every tensor but the parameters, each with its parameter's name."""
        return [item for part in _EXTRAS for item in getattr(self, part).items()]

    @cached_property
    def form(self) -> tuple[tuple[str, ...], ...]:
        """Optimisers of one run and form take the same operations, though at different rates."""
        return tuple(tuple(getattr(self, part)) for part in _EXTRAS)

    def step(self, gradients: Tensors, number: int, lr: float) -> None:
        """Take the `number`-th step in place, as `torch.optim` would after the strategy's drift."""
        self.apply(gradients, self.rates(number, lr))

    def rates(self, number: int, lr: float) -> Rates:
        """For the `number`-th step."""
        if not self.second:
            return Rates(-lr / (1 - self.settings.momentum), 1, 0, self.pull)
        beta1, beta2 = ADAM_BETAS
        unbias, shrink = math.sqrt(1 - beta2**number), 1 - lr * self.settings.weight_decay
        return Rates(-lr * unbias / (1 - beta1**number), shrink, ADAM_EPSILON * unbias, self.pull)

    def apply(self, gradients: Tensors, rates: Rates) -> None:
        """Take a step. The rates go to torch as they are, so that a recording can find them.

        The `_foreach` functions, on which `torch.optim` is built, take all tensors in one call.
        """
        settings, bent = self.settings, list(self._bent(gradients, rates.pull).values())
        values = [self.values[name] for name in gradients]
        if not self.first:
            torch._foreach_add_(values, bent, alpha=rates.step)
            return
        first = [self.first[name] for name in gradients]
        if not self.second:
            # The running mean is the usual momentum times 1 - β, and takes one pass, not two.
            torch._foreach_lerp_(first, bent, 1 - settings.momentum)
            torch._foreach_add_(values, first, alpha=rates.step)
            return
        (beta1, beta2), second = ADAM_BETAS, [self.second[name] for name in gradients]
        if settings.optimizer == "adamw" and settings.weight_decay:
            torch._foreach_mul_(values, rates.shrink)
        torch._foreach_lerp_(first, bent, 1 - beta1)
        torch._foreach_mul_(second, beta2)
        torch._foreach_addcmul_(second, bent, bent, 1 - beta2)
        spreads = torch._foreach_sqrt(second)
        torch._foreach_add_(spreads, rates.epsilon)
        torch._foreach_addcdiv_(values, first, spreads, rates.step)

    def _bent(self, gradients: Mapping[str, torch.Tensor], pull: float) -> Tensors:
        bent = dict(gradients)
        for name in gradients:
            if name in self.gradient_sums:
                self.gradient_sums[name] += bent[name]
            if name in self.offsets:
                bent[name] = bent[name] + self.offsets[name]
            if name in self.anchors:
                bent[name] = bent[name].add(self.values[name] - self.anchors[name], alpha=pull)
            if name in self.decay:
                bent[name] = bent[name].add(self.values[name], alpha=self.decay[name])
        return bent
