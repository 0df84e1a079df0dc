"""Local optimisers, over tensors with a leading axis of clients. They start afresh each round."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from covey.experiment.schema import Training

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8


@dataclass
class Parameter:
    """One parameter of some clients, and all that its steps need."""

    value: torch.Tensor
    decay: float
    first: torch.Tensor | None
    """The momentum, or Adam's first moment."""
    second: torch.Tensor | None
    pull: float = 0.0
    anchor: torch.Tensor | None = None
    offset: torch.Tensor | None = None
    gradient_sum: torch.Tensor | None = None

    @staticmethod
    def start(value: torch.Tensor, settings: Training) -> "Parameter":
        """With zeroed optimiser state. `l2` spares biases and other vectors."""
        adam = settings.optimizer != "sgd"
        return Parameter(
            value,
            settings.weight_decay * (settings.optimizer != "adamw")
            + 2 * settings.l2 * (value.ndim > 2),
            torch.zeros_like(value) if adam or settings.momentum else None,
            torch.zeros_like(value) if adam else None,
        )

    def of(self, first: int, stop: int) -> "Parameter":
        """A view of some of the clients."""
        tensors = {key: it for key, it in vars(self).items() if isinstance(it, torch.Tensor)}
        views: dict[str, Any] = {key: tensor[first:stop] for key, tensor in tensors.items()}
        return replace(self, **views)


def step(p: Parameter, gradient: torch.Tensor, number: int, lr: float, settings: Training) -> None:
    """Take the `number`-th step in place, as `torch.optim` would after the strategy's drift."""
    if p.gradient_sum is not None:
        p.gradient_sum += gradient
    if p.offset is not None:
        gradient = gradient + p.offset
    if p.anchor is not None:
        gradient = gradient.add(p.value - p.anchor, alpha=p.pull)
    if p.decay:
        gradient = gradient.add(p.value, alpha=p.decay)

    if p.first is None:
        p.value.add_(gradient, alpha=-lr)
    elif p.second is None:
        torch.add(gradient, p.first, alpha=settings.momentum, out=p.first)
        p.value.add_(p.first, alpha=-lr)
    else:
        beta1, beta2 = ADAM_BETAS
        if settings.optimizer == "adamw" and settings.weight_decay:
            p.value.mul_(1 - lr * settings.weight_decay)
        p.first.lerp_(gradient, 1 - beta1)
        p.second.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        unbias = math.sqrt(1 - beta2**number)
        spread = p.second.sqrt().add_(ADAM_EPSILON * unbias)
        p.value.addcdiv_(p.first, spread, value=-lr * unbias / (1 - beta1**number))
