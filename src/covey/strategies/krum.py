"""Krum: take the update that lies closest to its neighbours, or the mean of the closest few.

See Blanchard et al., "Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent".
"""

from dataclasses import dataclass

import numpy as np
import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Round
from covey.strategies.robust import Robust, note_dropped
from covey.updates.updates import Updates, mix


@dataclass(frozen=True)
class Krum(Robust):
    """Scores each update by its squared distances to the `N - attackers - 2` nearest others.

    Attributes:
        attackers: How many to allow for; by default the most that the proof covers.
        keep: How many updates to average.
    """

    attackers: int | None = None
    keep: int = 1

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """The mean of the best."""
        count = len(updates.clients)
        products = torch.zeros(count, count, dtype=torch.float64)
        for tensor in updates.change.values():
            products += _products(tensor.reshape(count, -1))
        distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
        attackers = max(0, (count - 3) // 2) if self.attackers is None else self.attackers
        nearest = distances.sort(1).values[:, 1 : 1 + max(1, count - attackers - 2)]
        kept = torch.zeros(count)
        kept[nearest.sum(1).argsort(stable=True)[: self.keep]] = 1
        note_dropped(round, updates.clients, 1 - kept)
        return mix(updates.change, kept / kept.sum())


def _products(rows: torch.Tensor) -> torch.Tensor:
    """Of each row with each. NumPy sees that they are symmetric, and works out only half."""
    array = rows.to(torch.promote_types(rows.dtype, torch.float32)).numpy()
    with np.errstate(all="ignore"):
        products = array @ array.T
    if not np.isfinite(products).all():  # an attacker's may overflow
        return rows.double() @ rows.double().T
    return torch.from_numpy(products)
