"""The one local trainer. It trains a cohort of clients, and a lone device is a cohort of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache

import torch

from covey.models.state import Tensors
from covey.randomness import seeded_globals
from covey.training.batches import Rows, Step, batch_sizes, common_sizes, round_sizes, size_table
from covey.training.engine import Engine, stacked_like
from covey.training.feeding import Feed
from covey.training.native.choice import find_runner
from covey.training.objective import Objective
from covey.training.optimizers import Optimizer, decay
from covey.training.sample_space import SampleSpace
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
        self.engine = Engine(objective, frozen, max(clients.values(), key=len))
        self._runner = None
        self._space: SampleSpace | None = None
        with torch.no_grad():
            self.engine.prepare()
            if all(rows.resident for rows in clients.values()) and linear and not objective.augment:
                self._space = SampleSpace.find(objective, clients, frozen)
            if all(rows.fixed for rows in clients.values()) and not self._space:
                settings, counts = self._settings, list(map(len, clients.values()))
                self.engine.worth_recording |= common_sizes(counts, settings, self._avoid_one)
                steps = [settings.steps(-(-count // settings.batch_size)) for count in counts]
                self._runner = find_runner(self.engine, steps)
                if len(clients) > 1 and not self._runner:
                    self.engine.consider_stacking()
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

        engine, runner = self.engine, None if job.aware else self._runner
        alone = engine.cohort_size == 1 == len(cohort) and not (job.aware or runner)
        engine.prepare()
        sizes = [round_sizes(n, self._settings, self._avoid_one) for n in self._counts(cohort)]
        feed, dtype = self._feed(cohort, job, sizes), engine.objective.network.dtype
        table = torch.from_numpy(size_table(sizes).T).to(engine.device)
        losses = torch.zeros(table.shape, dtype=dtype, device=engine.device)
        with seeded_globals(feed.seeds[0]) if len(cohort) == 1 else nullcontext():
            gradient = self._gradient(cohort, job) if job.drift.track == "start" else {}
            state = self._state(job, alone)
            values = {name: state[name] for name in engine.trained}
            optimizer = Optimizer.start(self._settings, values, job.start, job.drift, job.local)
            if runner:
                runner.train(state, optimizer, job.lr, feed.in_turn(), feed.streams, losses)
            else:
                views = cache(lambda a, b: optimizer.of(0 if alone else slice(a, b)))
                for step, loss, gradients in self._steps(job, engine.own if alone else state, feed):
                    views(step.first, step.stop).step(gradients, step.number, job.lr)
                    losses[step.first : step.stop, step.number - 1] = loss
        steps, losses = table.count_nonzero(1), losses.float()
        gradient |= {k: t / per_client(steps, t) for k, t in optimizer.gradient_sums.items()}
        plain = torch.contiguous_format  # or each later pass over an update would reorder it
        return Trained(
            {
                k: t.clone(memory_format=plain) if alone else t.contiguous()
                for k, t in state.items()
            },
            {"first": losses[:, 0].clone(), "mean": (losses * table).sum(1) / table.sum(1)},
            gradient,
        )

    def _state(self, job: Job, in_module: bool) -> Tensors:
        """The job's start, copied into the module's own memory or into new stacks."""
        own, start = self.engine.own, {name: job.start[name] for name in self.engine.varying}
        if in_module:
            return {k: own[k].detach()[None].copy_(t) for k, t in start.items()}
        return {k: stacked_like(own[k], len(t)).copy_(t) for k, t in start.items()}

    def _gradient(self, cohort: Sequence[str], job: Job) -> Tensors:
        """Over all of each client's data, at the start. Buffers change only in a copy."""
        state = self._state(job, in_module=False)
        sums = {k: torch.zeros_like(state[k]) for k in self.engine.trained if k not in job.local}
        settings = self._settings
        sizes = [batch_sizes(n, settings.batch_size, self._avoid_one) for n in self._counts(cohort)]
        for step, _, gradients in self._steps(job, state, self._feed(cohort, job, sizes)):
            for name in sums.keys() & gradients:
                sums[name][step.first : step.stop].add_(gradients[name], alpha=step.size)
        counts = torch.tensor(self._counts(cohort), device=self.engine.device)
        return {
            name: total / per_client(counts, total) + decay(settings, total) * state[name]
            for name, total in sums.items()
        }

    def _counts(self, cohort: Sequence[str]) -> list[int]:
        return [len(self._clients[name]) for name in cohort]

    def _feed(self, cohort: Sequence[str], job: Job, sizes: list[list[int]]) -> Feed:
        clients = {name: self._clients[name] for name in cohort}
        return Feed(self._objective, clients, (self._seed, *job.moment), sizes)

    def _steps(
        self, job: Job, state: Tensors, feed: Feed
    ) -> Iterator[tuple[Step, torch.Tensor, Tensors]]:
        """Each step's losses and gradients, at whatever `state` holds by then."""
        views = cache(lambda a, b: {name: tensor[a:b] for name, tensor in state.items()})
        for step, batch in feed.in_lockstep():
            tensors = state if state is self.engine.own else views(step.first, step.stop)
            if job.aware:
                tensors = tensors | job.as_sent({k: tensors[k] for k in self.engine.trained})
            yield step, *self.engine.gradients(tensors, batch, step, feed.streams)
