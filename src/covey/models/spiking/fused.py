"""The compiled LIF recurrence, as torch operations.

They are registered with the dispatcher, so whatever records a step, as the stacking trainer does,
sees them. `torch.library.custom_op` would be shorter, but its first call imports torch's compiler.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

Pair = tuple[torch.Tensor, torch.Tensor]


def _forward(currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float) -> Pair:
    from covey.models.spiking import kernels

    spikes, slopes = currents.new_empty(currents.shape), currents.new_empty(currents.shape)
    kernels.forward(*_arrays(currents, thresholds), beta, gamma, *_arrays(spikes, slopes))
    return spikes, slopes


def _backward(
    gradient: torch.Tensor, spikes: torch.Tensor, slopes: torch.Tensor, beta: float
) -> Pair:
    from covey.models.spiking import kernels

    found = spikes.new_empty(spikes.shape), spikes.new_zeros(spikes.shape[1])
    kernels.backward(*_arrays(gradient, spikes, slopes), beta, *_arrays(*found))
    return found


def _arrays(*tensors: torch.Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define(
    "lif(Tensor currents, Tensor thresholds, float beta, float gamma) -> (Tensor, Tensor)"
)
_LIBRARY.define(
    "lif_backward(Tensor gradient, Tensor spikes, Tensor slopes, float beta) -> (Tensor, Tensor)"
)
_LIBRARY.impl("lif", _forward, "CPU")
_LIBRARY.impl("lif_backward", _backward, "CPU")


class Fused(torch.autograd.Function):
    """Spikes from currents of `[time, neurons]` and a threshold for each neuron."""

    @staticmethod
    def forward(
        ctx: Any, currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float
    ) -> torch.Tensor:
        spikes, slopes = torch.ops.covey.lif(currents, thresholds, beta, gamma)
        ctx.save_for_backward(spikes, slopes)
        ctx.beta = beta
        return spikes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return *torch.ops.covey.lif_backward(gradient, *ctx.saved_tensors, ctx.beta), None, None
