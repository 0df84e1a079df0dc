"""FedDist: a client's unit that lies far from the averaged one joins the layer as a new unit.

See Ek et al., "A Federated Learning Aggregation Algorithm for Pervasive Computing: Evaluation and
Comparison", and Khan, "Federated Learning for Next Generation Intelligent Applications", 3.2.5.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from covey.errors import CoveyError
from covey.models.growth import Link, links
from covey.models.network import Network
from covey.models.state import Model, Tensors
from covey.strategies.base import Round, Rule, Strategy
from covey.updates.updates import Updates

_SHARE_A_ROUND = 0.1  # of a layer's first width


class _MeanOfEvery(Rule):
    needs_every_update = True


@dataclass(frozen=True)
class FedDist(Strategy):
    """After averaging, grows each hidden layer in turn, and retrains the layers after it.

    Attributes:
        order: Of the distance: 1 for Manhattan, 2 for Euclidean.
        sigmas: A unit is taken beyond `mean + sigmas * deviation` of the clients' distances.
        max_growth: As a share of each layer's first width.
    """

    rule: Rule = field(default_factory=_MeanOfEvery)
    order: int = 2
    sigmas: float | None = None
    max_growth: float = 0.5
    links: tuple[Link, ...] = ()

    @property
    def most_exchanges(self) -> int:
        """One, and another for each layer that grows."""
        return 1 + len(self.links)

    def prepare(self, network: Network) -> Self:
        """Find the layers that can grow."""
        if not (found := links(network)):
            raise CoveyError(
                "strategy.name 'feddist' finds no layer to grow. It needs a dense or convolutional "
                "layer that feeds only the next one."
            )
        return replace(self, links=tuple(found))

    def round(self, model: Model, state: Tensors, round: Round) -> tuple[Model, Tensors]:
        """Average; then for each layer, grow, freeze it and those before, and average again."""
        start = model
        model, state, updates = self.exchange(start, state, round)
        for link in self.links:
            if not set(link.names) <= updates.change.keys():
                continue
            if donors := self._donors(link, start, model, updates, round.number):
                start = model.replace(link.grown(model.tensors, donors))
                model, state, updates = self.exchange(start, state, round, frozen=link.upto)
                layer = link.incoming[0].rpartition(".")[0]
                round.record.setdefault("units_added", {})[layer] = len(donors)
        return model, state

    def _donors(
        self, link: Link, start: Model, averaged: Model, updates: Updates, number: int
    ) -> list[tuple[Tensors, int]]:
        """The clients' units to append, furthest first, each with that client's tensors."""
        own = {name: start.tensors[name] + updates.change[name] for name in link.names}
        count, width = own[link.incoming[0]].shape[:2]
        gaps = [
            (own[name] - averaged.tensors[name]).reshape(count, width, -1) for name in link.incoming
        ]
        distances = torch.cat(gaps, 2).norm(self.order, 2)
        excess = ((distances - distances.mean(0)) / distances.std(0, correction=0)).nan_to_num(
            0, 0, 0
        )
        room = min(
            math.ceil(link.width * self.max_growth) + link.width - width,
            math.ceil(link.width * _SHARE_A_ROUND),
            int((excess > self._threshold(count, number)).sum()) * (count > 2),
        )
        chosen = excess.flatten().argsort(descending=True, stable=True)[:room].tolist()
        return [({k: t[place // width] for k, t in own.items()}, place % width) for place in chosen]

    def _threshold(self, clients: int, number: int) -> float:
        """The authors' rising threshold, held under √(K - 1), which none of K values can exceed."""
        if self.sigmas is not None:
            return self.sigmas
        stage = number // 5
        return min(3 + 0.25 * stage, math.sqrt(clients - 1) * (1 - 0.1 / (1 + stage)))
