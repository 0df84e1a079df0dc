"""What robust rules share, and the two that work on each coordinate alone.

See Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates". No rule
here trusts a client's sample count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Round, Rule
from covey.updates.updates import Updates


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
    return {
        # NumPy's sort is vectorised, and several times as fast as torch's.
        name: torch.from_numpy(np.sort(tensor.numpy(), axis=0))[cut : len(tensor) - cut].mean(0)
        for name, tensor in change.items()
    }


def whole(count: float) -> int:
    """Round down, forgiving the error in a product such as `0.29 * 100`."""
    return int(count + 1e-9)


def note_dropped(round: Round, clients: Sequence[str], shares: torch.Tensor) -> None:
    """Record whom a rule left out, and from what share of the layers."""
    pairs = zip(clients, shares.tolist(), strict=True)
    round.record["dropped"] = dict(sorted((name, share) for name, share in pairs if share))
