"""The compiled LIF recurrence, as torch operations.

They are registered with the dispatcher, so whatever records a step, as the stacking trainer does,
sees them. `torch.library.custom_op` would be shorter, but its first call imports torch's compiler.
"""

from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable


def fire(
    currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float
) -> torch.Tensor:
    """Spikes for currents of `[time, batch, ...]`, in whichever order needs no copy."""
    time_first = currents.is_contiguous()
    sequences = currents[None] if time_first else currents.transpose(0, 1)
    each = thresholds.expand(sequences.shape[2:]).flatten()
    spikes = _Fire.apply(sequences.flatten(2).contiguous(), each, beta, gamma).view_as(sequences)
    return spikes.squeeze(0) if time_first else spikes.transpose(0, 1)


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float
    ) -> torch.Tensor:
        ctx.save_for_backward(currents, thresholds)
        ctx.settings = beta, gamma
        return torch.ops.covey.lif(currents, thresholds, beta)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: torch.Tensor) -> Any:
        return *torch.ops.covey.lif_backward(above, *ctx.saved_tensors, *ctx.settings), None, None


def _forward(currents: torch.Tensor, thresholds: torch.Tensor, beta: float) -> torch.Tensor:
    from covey.models.spiking import kernels

    given, levels = _arrays(currents, thresholds)
    spikes = np.empty_like(given)  # NumPy asks for huge pages, which are quicker to first touch
    kernels.forward(given, levels, beta, spikes)
    return torch.from_numpy(spikes)


def _backward(
    above: torch.Tensor, currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float
) -> tuple[torch.Tensor, torch.Tensor]:
    from covey.models.spiking import kernels

    of_spikes, given, levels = _arrays(above, currents, thresholds)
    of_currents, of_thresholds = np.empty_like(given), np.zeros_like(levels)
    kernels.backward(of_spikes, given, levels, beta, gamma, of_currents, of_thresholds)
    return torch.from_numpy(of_currents), torch.from_numpy(of_thresholds)


def _arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define("lif(Tensor currents, Tensor thresholds, float beta) -> Tensor")
_LIBRARY.define(
    "lif_backward(Tensor above, Tensor currents, Tensor thresholds, float beta, float gamma)"
    " -> (Tensor, Tensor)"
)
_LIBRARY.impl("lif", _forward, "CPU")
_LIBRARY.impl("lif_backward", _backward, "CPU")
