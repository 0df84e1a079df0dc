"""Local optimisers, for one client or a stack of them. They start afresh each round."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import torch

from covey.experiment.schema import Training
from covey.models.state import Tensors
from covey.updates.drift import Drift

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8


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
        parts = ("values", "first", "second", "anchors", "offsets", "gradient_sums")
        views = {p: {name: t[clients] for name, t in getattr(self, p).items()} for p in parts}
        return replace(self, **views)  # type: ignore[arg-type]

    def step(self, gradients: Tensors, number: int, lr: float) -> None:
        """Take the `number`-th step in place, as `torch.optim` would after the strategy's drift.

        The `_foreach` functions, on which `torch.optim` is built, take all tensors in one call.
        """
        settings, bent = self.settings, list(self._bent(gradients).values())
        values = [self.values[name] for name in gradients]
        if not self.first:
            torch._foreach_add_(values, bent, alpha=-lr)
            return
        first = [self.first[name] for name in gradients]
        if not self.second:
            # The running mean is the usual momentum times 1 - β, and takes one pass, not two.
            torch._foreach_lerp_(first, bent, 1 - settings.momentum)
            torch._foreach_add_(values, first, alpha=-lr / (1 - settings.momentum))
            return
        (beta1, beta2), second = ADAM_BETAS, [self.second[name] for name in gradients]
        if settings.optimizer == "adamw" and settings.weight_decay:
            torch._foreach_mul_(values, 1 - lr * settings.weight_decay)
        torch._foreach_lerp_(first, bent, 1 - beta1)
        torch._foreach_mul_(second, beta2)
        torch._foreach_addcmul_(second, bent, bent, 1 - beta2)
        unbias, spreads = math.sqrt(1 - beta2**number), torch._foreach_sqrt(second)
        torch._foreach_add_(spreads, ADAM_EPSILON * unbias)
        torch._foreach_addcdiv_(values, first, spreads, -lr * unbias / (1 - beta1**number))

    def _bent(self, gradients: Mapping[str, torch.Tensor]) -> Tensors:
        bent = dict(gradients)
        for name in self.gradient_sums.keys() & bent:
            self.gradient_sums[name] += bent[name]
        for name in self.offsets.keys() & bent:
            bent[name] = bent[name] + self.offsets[name]
        for name in self.anchors.keys() & bent:
            bent[name] = bent[name].add(self.values[name] - self.anchors[name], alpha=self.pull)
        for name in self.decay.keys() & bent:
            bent[name] = bent[name].add(self.values[name], alpha=self.decay[name])
        return bent
