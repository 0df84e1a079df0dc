"""Client-level privacy, as steps on updates: bound each client's change, and add noise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from covey.privacy.secret import gaussian
from covey.updates.updates import Updates, norms, per_client


def withhold(updates: Updates) -> Updates:
    """Keep only the change. Counts, losses and counters would each tell of the data."""
    return Updates(updates.clients, [1] * len(updates.clients), updates.change)


def clip_factors(sizes: torch.Tensor, bound: float) -> torch.Tensor:
    """What brings each size within `bound`; zero for one that is not finite."""
    return torch.where(sizes.isfinite(), (bound / sizes).clamp(max=1), 0)


def clip(updates: Updates, bound: float) -> Updates:
    """Scale each client's whole change down to `bound`.

    One that is not finite becomes zero, since rejecting it would say something of the data.
    """
    factors = clip_factors(norms(updates.change.values()), bound)
    change = {
        name: tensor.nan_to_num(0, 0, 0) * per_client(factors, tensor)
        for name, tensor in updates.change.items()
    }
    return replace(updates, change=change)


def add_noise(
    updates: Updates, deviation: float, randoms: Sequence[np.random.Generator]
) -> Updates:
    """Add Gaussian noise to each row of the change, from that row's own generator."""
    change = {
        name: tensor + torch.stack([gaussian(tensor[0], deviation, random) for random in randoms])
        for name, tensor in updates.change.items()
    }
    return replace(updates, change=change)
