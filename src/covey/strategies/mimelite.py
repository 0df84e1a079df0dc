"""MimeLite: clients step with the server's momentum s, held still: `y ← y - lr·(g + β·s)`.

The server then advances it once, `s ← β·s + ∇`, with the clients' mean gradient at the round's
start. Without momentum it is FedAvg. See Karimireddy et al., "Mime: Mimicking Centralized
Stochastic Algorithms in Federated Learning".
"""

from dataclasses import dataclass

import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Correction, Local
from covey.updates.drift import Drift
from covey.updates.updates import Updates


@dataclass(frozen=True)
class ServerMomentum(Correction):
    """The server holds `s`; the clients hold nothing."""

    beta: float
    offsets = True

    def init(self, model: Model) -> Tensors:
        """`s = 0`."""
        return {name: torch.zeros_like(tensor) for name, tensor in model.parameters.items()}

    def drift(self, local: Local) -> Drift:
        """Add `β·s` to every gradient, in place of the client's own momentum."""
        offset = {k: (self.beta * local.received[k]).expand_as(t) for k, t in local.start.items()}
        return Drift(offset=offset, track="start", momentum=False)

    def finish(self, local: Local, gradient: Tensors) -> tuple[Tensors, Tensors]:
        """Send the gradient over all the client's data."""
        return gradient, {}

    def advance(self, state: Tensors, updates: Updates, total_samples: int) -> Tensors:
        """One step of momentum."""
        mean = updates.mean(updates.extra)
        return state | {name: self.beta * state[name] + mean[name] for name in mean}
