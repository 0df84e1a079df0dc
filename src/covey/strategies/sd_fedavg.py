"""SD-FedAvg: drop the clients whose weights have turned furthest from the global ones.

See Khan, "Federated Learning for Next Generation Intelligent Applications", 4.4.2. The weights
are normalised over the kept clients; eq. 4.13 divides by all, which shrinks the model.
"""

from dataclasses import dataclass

import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Round
from covey.strategies.robust import AT_ONCE, Robust, note_dropped
from covey.updates.updates import Updates, mix

_ROUNDING = 1e-12


@dataclass(frozen=True)
class SimilarityDriven(Robust):
    """With c the cosine of each client's weights to the last global ones:

    if the spread of c exceeds `sigma_noise`, drop those below `mean - alpha * spread` and weight
    the rest by softmax(c); otherwise, FedAvg.

    Attributes:
        sigma_noise: By default, how far the median client turned, `1 - median(c)`. No fixed
            value suits all learning rates and stages of training.
    """

    alpha: float = 1.0
    sigma_noise: float | None = None

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """The weighted mean of the kept changes."""
        dot, own, common = torch.zeros(3, len(updates.clients), dtype=torch.float64)
        for name, change in updates.change.items():
            start = model.tensors[name].double().flatten()
            rows = change.reshape(len(change), -1)
            size = max(1, AT_ONCE // max(1, len(start)))
            for first in range(0, len(rows), size):
                some = slice(first, first + size)
                weights = rows[some].to(start, copy=True).add_(start)
                dot[some] += weights @ start
                own[some] += torch.linalg.vector_norm(weights, dim=1) ** 2
            common += start @ start
        cosines = (dot / (own * common).sqrt()).nan_to_num(1)
        spread, turned = cosines.std(correction=0), 1 - cosines.quantile(0.5)
        noisy = spread - _ROUNDING > (turned if self.sigma_noise is None else self.sigma_noise)
        dropped = noisy & (cosines < cosines.mean() - self.alpha * spread - _ROUNDING)
        note_dropped(round, updates.clients, dropped.float())
        if not noisy:
            return updates.mean(updates.change)
        return mix(updates.change, cosines.masked_fill(dropped, -torch.inf).softmax(0))
