"""The one local trainer. It trains a cohort of clients, and a lone device is a cohort of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from covey.models.state import Tensors
from covey.randomness import derive, generator, seeded_globals
from covey.training.batches import Rows, batch_sizes, concatenate, schedule
from covey.training.engine import Engine
from covey.training.objective import Objective
from covey.training.optimizers import Optimizer
from covey.training.sample_space import SampleSpace
from covey.training.streams import Streams
from covey.updates.drift import Drift


@dataclass(frozen=True)
class Job:
    """What is asked of a cohort.

    Attributes:
        moment: The round and the exchange within it, from which randomness derives.
        start: Every tensor that is not frozen, with a leading axis over the clients.
        local: The tensors that a strategy's drift leaves alone.
    """

    moment: tuple[int, int]
    lr: float
    start: Tensors
    drift: Drift = field(default_factory=Drift)
    local: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Trained:
    """What a cohort's training came to. Each tensor has a leading axis over the clients."""

    tensors: Tensors
    losses: Tensors
    mean_gradient: Tensors


class Trainer:
    """Trains cohorts on a network whose shapes and frozen tensors stay the same.

    Args:
        clients: The training rows of every client that this trainer may be asked about.
        offsets: Whether jobs may have a drift with an offset or tracking.
    """

    def __init__(
        self,
        objective: Objective,
        clients: Mapping[str, Rows],
        frozen: frozenset[str],
        seed: int,
        offsets: bool = False,
    ) -> None:
        self._objective, self._clients, self._seed = objective, clients, seed
        self._settings = objective.settings
        largest = max(clients.values(), key=len)
        self.engine = Engine(objective, frozen, largest)
        self._space: SampleSpace | None = None
        with torch.no_grad():
            self.engine.prepare()
            resident = all(rows.resident for rows in clients.values())
            if resident and not offsets:
                self._space = SampleSpace.find(objective, clients, frozen)
            if resident and len(clients) > 1 and not self._space:
                self.engine.consider_stacking(min(self._settings.batch_size, len(largest)))
        if self._space:
            self._inner = Trainer(self._space.objective, self._space.clients, frozen, seed)

    def cohorts(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Group clients into cohorts, with those of like size together."""
        ordered = sorted(names, key=lambda name: -len(self._clients[name]))
        size = self.engine.cohort_size
        if self._space:
            size = min(self._inner.engine.cohort_size, self._space.largest_cohort)
        count = -(-len(ordered) // size)
        for number in range(count):
            yield ordered[number * len(ordered) // count : (number + 1) * len(ordered) // count]

    @torch.no_grad()
    def train(self, cohort: Sequence[str], job: Job) -> Trained:
        """Train each client of a cohort for the set epochs. The result's tensors are new."""
        if self._space and not (job.drift.offset or job.drift.track):
            inner = self._inner.train(
                cohort, replace(job, start=self._space.enter(cohort, job.start))
            )
            return replace(inner, tensors=self._space.leave(cohort, job.start, inner.tensors))

        engine, alone = self.engine, self.engine.cohort_size == 1 == len(cohort)
        engine.prepare()
        state = {name: job.start[name] for name in engine.varying}
        if alone:  # train in the module's own memory
            state = {k: engine.own[k].detach()[None].copy_(t) for k, t in state.items()}
        else:
            state = {k: t.clone(memory_format=torch.contiguous_format) for k, t in state.items()}
        values = {name: state[name] for name in engine.trained}
        optimizer = Optimizer.start(self._settings, values, job.start, job.drift, job.local)
        seeds = [derive(self._seed, "dropout", *job.moment, name) for name in cohort]
        with seeded_globals(seeds[0]) if alone else nullcontext():
            losses, steps = self._run(cohort, job, engine.own if alone else state, optimizer, seeds)
        return Trained(
            {name: tensor.clone() for name, tensor in state.items()} if alone else state,
            losses,
            {
                k: t / steps.view(-1, *[1] * (t.ndim - 1))
                for k, t in optimizer.gradient_sums.items()
            },
        )

    def _run(
        self,
        cohort: Sequence[str],
        job: Job,
        state: Tensors,
        optimizer: Optimizer,
        seeds: list[int],
    ) -> tuple[Tensors, torch.Tensor]:
        """Take every step in place. Return the losses, and how many steps each client took."""
        settings, network = self._settings, self._objective.network
        counts = [len(self._clients[name]) for name in cohort]
        sizes = [
            batch_sizes(count, settings.batch_size, bool(self._objective.norms)) * settings.epochs
            for count in counts
        ]
        orders = [
            self._order(name, job) + offset
            for name, offset in zip(cohort, np.cumsum([0, *counts]), strict=False)
        ]
        rows = concatenate([self._clients[name] for name in cohort])
        streams = Streams(seeds, network.device)
        first, total = torch.zeros(2, len(cohort), device=network.device).unbind()
        views: dict[tuple[int, int], tuple[Tensors, Optimizer, torch.Tensor]] = {}
        if state is self.engine.own:
            views[0, 1] = state, optimizer.of(0), total
        for step in schedule(orders, sizes, network.device):
            a, b = step.first, step.stop
            if (a, b) not in views:
                tensors = {name: tensor[a:b] for name, tensor in state.items()}
                views[a, b] = tensors, optimizer.of(slice(a, b)), total[a:b]
            tensors, stepping, running = views[a, b]
            if not rows.resident:
                streams.use(a)  # reading may augment
            loss, gradients = self.engine.gradients(tensors, rows.take(step.rows), step, streams)
            stepping.step(gradients, step.number, job.lr)
            running.add_(loss, alpha=step.size)
            if step.number == 1:
                first[a:b] = loss
        seen = torch.tensor(counts, device=network.device) * settings.epochs
        steps = torch.tensor([len(own) for own in sizes], device=network.device)
        return {"first": first, "mean": total / seen}, steps

    def _order(self, name: str, job: Job) -> np.ndarray:
        random, count = generator(self._seed, "order", *job.moment, name), len(self._clients[name])
        return np.concatenate([random.permutation(count) for _ in range(self._settings.epochs)])
