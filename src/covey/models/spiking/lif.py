"""A layer of leaky integrate-and-fire neurons (Khan's thesis, equations 5.3 to 5.5)."""

import math

import torch
from torch import nn
from torch._higher_order_ops.scan import scan

from covey.errors import CoveyError
from covey.models.spiking import fused


class LIF(nn.Module):
    """Turns a whole sequence of input currents into spikes, 0 or 1, of the same shape.

    At each step V ← β·V + input. A neuron fires when V ≥ θ, and its V returns to 0. Backwards, a
    spike has the slope `gamma · max(0, 1 - |V - θ| / θ)`, and the reset counts as a constant.
    V starts at 0 in every call, so nothing passes from one batch, or client, to the next.

    Args:
        neurons: How many thresholds to learn: 1 for the whole layer, or the size of the first
            axis that is neither batch nor time.
        beta: The share of its potential that a neuron keeps for the next step.
        threshold: θ at the start. Its logarithm is learned, so it stays positive.
        gamma: The surrogate gradient's height.
        time_dim: 1 for `[batch, time, neurons]`, -1 for `[batch, channels, time]`, 0 for
            `[time, batch, neurons]`.

    >>> LIF(beta=0.5)(torch.full((1, 6, 1), 0.6)).flatten().tolist()
    [0.0, 0.0, 1.0, 0.0, 0.0, 1.0]
    """

    def __init__(
        self,
        neurons: int = 1,
        *,
        beta: float = 0.9,
        threshold: float = 1.0,
        gamma: float = 1.0,
        time_dim: int = 1,
    ) -> None:
        super().__init__()
        if not (isinstance(neurons, int) and neurons >= 1):
            raise CoveyError(f"LIF: neurons must be a whole number from 1, not {neurons!r}.")
        if not 0 <= beta <= 1:
            raise CoveyError(f"LIF: beta must be from 0 to 1, not {beta}.")
        for name, value in (("threshold", threshold), ("gamma", gamma)):
            if not 0 < value < math.inf:
                raise CoveyError(f"LIF: {name} must be above 0 and finite, not {value}.")
        self.beta, self.gamma, self.time_dim = float(beta), float(gamma), time_dim
        self.log_threshold = nn.Parameter(torch.full((neurons,), math.log(threshold)))

    @property
    def threshold(self) -> torch.Tensor:
        """θ, as learned so far."""
        return self.log_threshold.exp()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The spikes of every step."""
        self._check(x)
        currents = x.movedim(self.time_dim, 0)
        thresholds = self.threshold.to(x.dtype).reshape(-1, *[1] * (x.ndim - 3))
        fire = fused.fire if _kernel_takes(x) else _in_torch
        return fire(currents, thresholds, self.beta, self.gamma).movedim(0, self.time_dim)

    def extra_repr(self) -> str:
        """The settings, for `print(model)`."""
        neurons = len(self.log_threshold)
        return f"{neurons}, beta={self.beta}, gamma={self.gamma}, time_dim={self.time_dim}"

    def _check(self, x: torch.Tensor) -> None:
        has_steps = -x.ndim <= self.time_dim < x.ndim and x.shape[self.time_dim] > 0
        if not (x.ndim >= 3 and has_steps and x.is_floating_point()):
            raise CoveyError(
                f"LIF takes whole sequences of floats, with axes for the batch, the neurons and "
                f"time (time_dim = {self.time_dim}), not {x.dtype} of {tuple(x.shape)}."
            )
        neurons = len(self.log_threshold)
        if neurons > 1 and (found := x.movedim(self.time_dim, 0).shape[2]) != neurons:
            raise CoveyError(
                f"LIF has {neurons} neurons, but with time_dim = {self.time_dim} an input of "
                f"{tuple(x.shape)} has {found}. After nn.Conv1d, pass time_dim=-1."
            )


def _kernel_takes(x: torch.Tensor) -> bool:
    """Exporters and `torch.func`, on which Opacus builds, need operations that they know."""
    return (
        x.is_cpu
        and x.dtype in (torch.float32, torch.float64)
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not torch._C._are_functorch_transforms_active()
    )


def _in_torch(
    currents: torch.Tensor, thresholds: torch.Tensor, beta: float, gamma: float
) -> torch.Tensor:
    """What the kernel does. Only the potentials need a loop."""

    def step(kept: torch.Tensor, current: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        potential = kept + current
        return torch.where(potential >= thresholds, 0, beta * potential), potential

    currents = currents.contiguous()
    kept = torch.zeros_like(currents[0])
    if torch.compiler.is_exporting():  # one ONNX Scan, however many steps there are
        potentials = scan(step, kept, currents)[1]
    else:
        each = []
        for current in currents.unbind():
            kept, potential = step(kept, current)
            each.append(potential)
        potentials = torch.stack(each)
    excess = potentials - thresholds
    slopes = gamma * (1 - excess.abs() / thresholds).clamp(min=0).detach()
    return (excess >= 0).to(excess.dtype) + slopes * (excess - excess.detach())
