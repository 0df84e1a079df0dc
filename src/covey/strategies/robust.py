"""What robust rules share, and the two that work on each coordinate alone.

See Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates". No rule
here trusts a client's sample count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Round, Rule
from covey.updates.updates import Updates

AT_ONCE = 1 << 17
"""Values to work on at a time, so that their copies stay in the processor's cache."""


class Robust(Rule):
    """A rule that must see every update."""

    needs_every_update = True

    def combine_buffers(self, updates: Updates) -> Tensors:
        """The median, so that a buffer is no way round the rule."""
        return middle(updates.change, (len(updates.clients) - 1) // 2)


class Median(Robust):
    """Each coordinate's median."""

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """The middle value, or the mean of the middle two."""
        return middle(updates.change, (len(updates.clients) - 1) // 2)


@dataclass(frozen=True)
class TrimmedMean(Robust):
    """Each coordinate's mean, without a share of its lowest and of its highest values."""

    trim: float = 0.2

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """The mean of what is left."""
        return middle(updates.change, whole(self.trim * len(updates.clients)))


def middle(change: Tensors, cut: int) -> Tensors:
    """The mean over clients, without the `cut` lowest and highest values of each coordinate."""
    return {name: _middle(tensor, cut) for name, tensor in change.items()}


def _middle(tensor: torch.Tensor, cut: int) -> torch.Tensor:
    count, means = len(tensor), []
    for block in tensor.reshape(count, -1).split(max(16, AT_ONCE // count), dim=1):
        values = block.numpy().T.copy()
        values.sort()  # NumPy's sort is vectorised, and several times as fast as torch's
        means.append(torch.from_numpy(values)[:, cut : count - cut].mean(1))
    return torch.cat(means).view(tensor.shape[1:])


def whole(count: float) -> int:
    """Round down, forgiving the error in a product such as `0.29 * 100`."""
    return int(count + 1e-9)


def note_dropped(round: Round, clients: Sequence[str], shares: torch.Tensor) -> None:
    """Record whom a rule left out, and from what share of the layers."""
    pairs = zip(clients, shares.tolist(), strict=True)
    round.record["dropped"] = dict(sorted((name, share) for name, share in pairs if share))
