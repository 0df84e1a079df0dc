"""A cohort's batches for one pass: shuffled and augmented from each client's own generators."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from covey.models.state import Tensors
from covey.randomness import derive, generator
from covey.training.batches import Rows, Step, concatenate, in_turn, schedule, shuffled
from covey.training.objective import Objective
from covey.training.streams import Streams

_BYTES_AT_ONCE = 256 << 10  # of batches read ahead, which should stay in the cache


class Feed:
    """Gives the same batches in either order.

    Args:
        moment: The seed, the round and the exchange.
        sizes: For each client, the size of each batch.
    """

    def __init__(
        self,
        objective: Objective,
        clients: Mapping[str, Rows],
        moment: tuple[int, int, int],
        sizes: list[list[int]],
    ) -> None:
        seed, *when = moment
        self._rows, self.sizes = list(clients.values()), sizes
        self._augment, self._device = objective.augment, objective.network.device
        self._orders = [
            shuffled(len(rows), sum(own), generator(seed, "order", *when, name))
            for (name, rows), own in zip(clients.items(), sizes, strict=True)
        ]
        self._changes = [generator(seed, "augment", *when, it) for it in clients if self._augment]
        self.seeds = [derive(seed, "dropout", *when, name) for name in clients]
        self.streams = Streams(self.seeds, self._device)

    def in_lockstep(self) -> Iterator[tuple[Step, Tensors]]:
        """Each step for as many clients as can take it together."""
        starts = np.cumsum([0, *map(len, self._rows[:-1])])
        orders = [order + start for order, start in zip(self._orders, starts, strict=True)]
        rows = concatenate(self._rows)
        for step in schedule(orders, self.sizes, self._device):
            if not rows.fixed:
                self.streams.use(step.first)  # reading may augment
            yield step, self._batch(rows, step)

    def in_turn(self) -> Iterator[tuple[Step, Tensors]]:
        """A client at a time, with several of its steps in a batch unless they are augmented."""
        row = self._rows[0].take(torch.zeros(1, dtype=torch.int64))
        most = 0 if self._augment else _BYTES_AT_ONCE // sum(it.nbytes for it in row.values())
        for client, rows in enumerate(self._rows):
            for step in in_turn(self._orders[client], self.sizes[client], client, most):
                yield step, self._batch(rows, step)

    def _batch(self, rows: Rows, step: Step) -> Tensors:
        batch, changes = rows.take(step.rows), self._changes[step.first : step.stop]
        return self._augment(batch, changes) if self._augment else batch
