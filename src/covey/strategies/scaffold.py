"""SCAFFOLD: each step uses `g - c_i + c`, which removes the client's own bias.

See Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning".

A client's new `c_i` is the mean of its gradients over the round. Under plain SGD that equals the
paper's option II, `c_i - c + (x - y) / (K * lr)`; unlike that formula, it stays right with momentum
and Adam. The server's `c` is the mean of all `c_i`, weighted by sample count like the model.
"""

import torch

from covey.models.state import Model, Tensors, nest
from covey.strategies.base import Correction, Local
from covey.updates.drift import Drift
from covey.updates.updates import Updates

_OVER = "all samples"
"""Beside `c`: how many samples it is the mean over."""


class ControlVariates(Correction):
    """The server holds `c`, and each client its `c_i`."""

    offsets = True

    def init(self, model: Model) -> Tensors:
        """`c = 0`."""
        zeros = {name: torch.zeros_like(tensor) for name, tensor in model.parameters.items()}
        return zeros | {_OVER: torch.tensor(0)}

    def drift(self, local: Local) -> Drift:
        """Add `c - c_i` to every gradient."""
        own = local.kept("control")
        return Drift(offset={name: local.received[name] - own[name] for name in own}, track="steps")

    def finish(self, local: Local, gradient: Tensors) -> tuple[Tensors, Tensors]:
        """Send the change in `c_i`, and keep its new value."""
        change = {name: gradient[name] - old for name, old in local.kept("control").items()}
        return change, nest("control", gradient)

    def advance(self, state: Tensors, updates: Updates, total_samples: int) -> Tensors:
        """Move `c` by the share of all samples that took part. Newcomers enter with `c_i = 0`."""
        share, old = sum(updates.samples) / total_samples, int(state[_OVER]) / total_samples
        change = updates.mean(updates.extra)
        kept = {name: old * tensor for name, tensor in state.items()}
        moved = {name: kept[name] + share * change[name] for name in change}
        return kept | moved | {_OVER: torch.tensor(total_samples)}
