"""The one local trainer. It trains a cohort of clients, and a lone device is a cohort of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch

from covey.models.state import Tensors
from covey.randomness import derive, generator, seeded_globals
from covey.training.batches import (
    Rows,
    Step,
    batch_sizes,
    concatenate,
    round_sizes,
    schedule,
    shuffled,
)
from covey.training.engine import Engine
from covey.training.objective import Objective
from covey.training.optimizers import Optimizer, decay
from covey.training.sample_space import SampleSpace
from covey.training.streams import Streams
from covey.updates.codec import rounded
from covey.updates.drift import Drift
from covey.updates.updates import per_client


@dataclass(frozen=True)
class Job:
    """What is asked of a cohort.

    Attributes:
        moment: The round and the exchange within it, from which randomness derives.
        start: Every tensor that is not frozen, with a leading axis over the clients.
        local: The tensors that a strategy's drift leaves alone.
        aware: Bits to round to. Gradients are taken at the rounded parameters, and applied to the
            true ones: quantisation-aware training with a straight-through estimate.
    """

    moment: tuple[int, int]
    lr: float
    start: Tensors
    drift: Drift = field(default_factory=Drift)
    local: frozenset[str] = frozenset()
    aware: int | None = None

    def as_sent(self, values: Tensors) -> Tensors:
        """Those of the stacked parameters that are rounded when sent, as they would then be."""
        bits = self.aware
        return {k: rounded(t, bits) for k, t in values.items() if bits and k not in self.local}


@dataclass(frozen=True)
class Trained:
    """What a cohort's training came to. Each tensor has a leading axis over the clients."""

    tensors: Tensors
    losses: Tensors
    gradient: Tensors
    """The one that the drift tracks, if any."""


class Trainer:
    """Trains cohorts on a network whose shapes and frozen tensors stay the same.

    Args:
        clients: The training rows of every client that this trainer may be asked about.
        linear: Whether its jobs will neither offset nor track gradients, nor round parameters.
    """

    def __init__(
        self,
        objective: Objective,
        clients: Mapping[str, Rows],
        frozen: frozenset[str],
        seed: int,
        linear: bool = True,
    ) -> None:
        self._objective, self._clients, self._seed = objective, clients, seed
        self._settings, self._avoid_one = objective.settings, bool(objective.norms)
        largest = max(clients.values(), key=len)
        self.engine = Engine(objective, frozen, largest)
        self._space: SampleSpace | None = None
        with torch.no_grad():
            self.engine.prepare()
            if all(rows.resident for rows in clients.values()) and linear and not objective.augment:
                self._space = SampleSpace.find(objective, clients, frozen)
            if (
                all(rows.fixed for rows in clients.values())
                and len(clients) > 1
                and not self._space
            ):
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
        if self._space and not (job.drift.offset or job.drift.track or job.aware):
            inner = self._inner.train(
                cohort, replace(job, start=self._space.enter(cohort, job.start))
            )
            return replace(inner, tensors=self._space.leave(cohort, job.start, inner.tensors))

        engine, alone = self.engine, self.engine.cohort_size == 1 == len(cohort) and not job.aware
        engine.prepare()
        seeds = [derive(self._seed, "dropout", *job.moment, name) for name in cohort]
        with seeded_globals(seeds[0]) if len(cohort) == 1 else nullcontext():
            gradient = self._gradient(cohort, job, seeds) if job.drift.track == "start" else {}
            state = self._state(job, alone)
            values = {name: state[name] for name in engine.trained}
            optimizer = Optimizer.start(self._settings, values, job.start, job.drift, job.local)
            views = cache(lambda a, b: optimizer.of(0 if alone else slice(a, b)))
            first, total, steps = torch.zeros(3, len(cohort), device=engine.device)
            held = engine.own if alone else state
            sizes = [round_sizes(n, self._settings, self._avoid_one) for n in self._counts(cohort)]
            for step, loss, gradients in self._steps(cohort, job, held, seeds, sizes):
                views(step.first, step.stop).step(gradients, step.number, job.lr)
                total[step.first : step.stop].add_(loss, alpha=step.size)
                if step.number == 1:
                    first[step.first : step.stop] = loss
                if optimizer.gradient_sums:
                    steps[step.first : step.stop] = step.number
        gradient |= {k: t / per_client(steps, t) for k, t in optimizer.gradient_sums.items()}
        return Trained(
            {name: tensor.clone() for name, tensor in state.items()} if alone else state,
            {"first": first, "mean": total / total.new_tensor(list(map(sum, sizes)))},
            gradient,
        )

    def _state(self, job: Job, in_module: bool) -> Tensors:
        """The job's start, copied into the module's own memory or into new stacks."""
        start = {name: job.start[name] for name in self.engine.varying}
        if in_module:
            return {k: self.engine.own[k].detach()[None].copy_(t) for k, t in start.items()}
        return {k: t.clone(memory_format=torch.contiguous_format) for k, t in start.items()}

    def _gradient(self, cohort: Sequence[str], job: Job, seeds: list[int]) -> Tensors:
        """Over all of each client's data, at the start. Buffers change only in a copy."""
        state = self._state(job, in_module=False)
        sums = {k: torch.zeros_like(state[k]) for k in self.engine.trained if k not in job.local}
        settings = self._settings
        sizes = [batch_sizes(n, settings.batch_size, self._avoid_one) for n in self._counts(cohort)]
        for step, _, gradients in self._steps(cohort, job, state, seeds, sizes):
            for name in sums.keys() & gradients:
                sums[name][step.first : step.stop].add_(gradients[name], alpha=step.size)
        counts = torch.tensor(self._counts(cohort), device=self.engine.device)
        return {
            name: total / per_client(counts, total) + decay(settings, total) * state[name]
            for name, total in sums.items()
        }

    def _counts(self, cohort: Sequence[str]) -> list[int]:
        return [len(self._clients[name]) for name in cohort]

    def _steps(
        self,
        cohort: Sequence[str],
        job: Job,
        state: Tensors,
        seeds: list[int],
        sizes: list[list[int]],
    ) -> Iterator[tuple[Step, torch.Tensor, Tensors]]:
        """Each step's losses and gradients, at whatever `state` holds by then."""
        counts, orders = self._counts(cohort), []
        for name, count, own, end in zip(cohort, counts, sizes, np.cumsum(counts), strict=True):
            random = generator(self._seed, "order", *job.moment, name)
            orders.append(shuffled(count, sum(own), random) + end - count)
        rows = concatenate([self._clients[name] for name in cohort])
        streams, augment = Streams(seeds, self.engine.device), self._objective.augment
        changes = [
            generator(self._seed, "augment", *job.moment, name) for name in cohort if augment
        ]
        views = cache(lambda a, b: {name: tensor[a:b] for name, tensor in state.items()})
        for step in schedule(orders, sizes, self.engine.device):
            if not rows.fixed:
                streams.use(step.first)  # reading may augment
            tensors = state if state is self.engine.own else views(step.first, step.stop)
            if job.aware:
                tensors = tensors | job.as_sent(
                    {name: tensors[name] for name in self.engine.trained}
                )
            batch = rows.take(step.rows)
            if augment:
                batch = augment(batch, changes[step.first : step.stop])
            yield step, *self.engine.gradients(tensors, batch, step, streams)
