"""Optimisers on the server, which take the combined change Δ as a gradient's negative."""

from dataclasses import dataclass
from typing import Literal

import torch

from covey.models.state import Tensors
from covey.strategies.base import ServerStep


@dataclass(frozen=True)
class Momentum(ServerStep):
    """FedAvgM: `m ← β·m + Δ`, and `x ← x + lr·m`.

    See Hsu et al., "Measuring the Effects of Non-Identical Data Distribution for Federated Visual
    Classification".
    """

    beta1: float = 0.7

    def step(self, change: Tensors, state: Tensors) -> Tensors:
        """The move."""
        for name, delta in change.items():
            state[f"m/{name}"] = self.beta1 * state.get(f"m/{name}", 0) + delta
        return {name: self.lr * state[f"m/{name}"] for name in change}


@dataclass(frozen=True)
class Adaptive(ServerStep):
    """FedAdam, FedYogi, FedAdagrad: `m ← β₁·m + (1 - β₁)·Δ`, and `x ← x + lr·m / (√v + τ)`.

    See Reddi et al., "Adaptive Federated Optimization". As there, nothing corrects for bias.
    """

    lr: float = 0.01
    kind: Literal["adam", "yogi", "adagrad"] = "adam"
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3

    def step(self, change: Tensors, state: Tensors) -> Tensors:
        """The move."""
        move = {}
        for name, delta in change.items():
            m, v = (state.get(f"{part}/{name}", torch.zeros_like(delta)) for part in "mv")
            square = delta.square()
            if self.kind == "adagrad":
                v = v + square
            elif self.kind == "yogi":
                v = v - (1 - self.beta2) * square * (v - square).sign()
            else:
                v = self.beta2 * v + (1 - self.beta2) * square
            m = self.beta1 * m + (1 - self.beta1) * delta
            state[f"m/{name}"], state[f"v/{name}"] = m, v
            move[name] = self.lr * m / (v.sqrt() + self.tau)
        return move
