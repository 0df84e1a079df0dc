"""Answers the server's tasks for the clients that live in one process."""

import traceback
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from covey.clients.learner import Learner
from covey.clients.measuring import measure
from covey.clients.release import Release, by_client
from covey.data.samples import ClientData, holding
from covey.errors import ClientError, CoveyError, listing
from covey.experiment.schema import Experiment
from covey.federation import messages
from covey.federation.messages import Holdings, Kept, Reply, Statistics, Task, Train
from covey.models.building import UserCode
from covey.models.state import Tensors, unnest
from covey.privacy.secret import Secret
from covey.statistics.scores import Tally
from covey.strategies import Correction
from covey.updates.downlink import PublicCopy
from covey.updates.updates import Update, Updates, accumulate, merge, screen

Lent = MutableMapping[str, Tensors]
"""Clients' states, for the length of a task. A host keeps none, so it can be replaced."""


@dataclass(eq=False)
class Host:
    """Some clients, with their data. A real device is a host of one.

    Attributes:
        interrupt: Called between cohorts, so that a fleet can end the work early.
        outbox: See `Release`.
    """

    experiment: Experiment
    code: UserCode
    correction: Correction
    secret: Secret | None
    clients: dict[str, ClientData] = field(default_factory=dict)
    interrupt: Callable[[], None] | None = None
    outbox: Callable[[Update], object] | None = None

    def handle(self, task: Task, names: Sequence[str], states: Lent) -> Reply:
        """Carry out a task for some of the clients. Training puts their new state in `states`."""
        release = Release(self.experiment, self.secret, self.outbox)
        match task:
            case messages.Describe():
                held = {name: holding(name, dict(self.clients[name])) for name in names}
                return Holdings({name: release.holding(name, held[name]) for name in names})
            case messages.Measure():
                assert not self.experiment.privacy
                asked = self.experiment, task.problem
                return self._each(names, lambda n: measure(*asked, self.clients[n]["train"]))
            case messages.Setup():
                if self.experiment.privacy:
                    noise = task.noise_multiplier
                    self.experiment = self.experiment.with_("privacy", noise_multiplier=noise)
                self._learner = Learner(
                    self.experiment, self.code, self.correction, self.clients, task, self.secret
                )
                self.public = PublicCopy(self.experiment.compression, task.public, task.version)
            case messages.Train():
                return self._train(task, names, states, release)
            case messages.Evaluate():
                self._learner.receive(task.model)
                if task.summed and task.split != "train" and not self._learner.personal:
                    with _blaming(names):
                        total = self._learner.score_together(names, task.split)
                    return _statistics(names, [total])
                return self._each(
                    names, lambda n: self._learner.score(n, task.split, states.get(n, {}))
                )
        return Kept()

    def hand_over(self, names: Sequence[str]) -> "Host":
        """Move some clients to a new host."""
        clients = {name: self.clients.pop(name) for name in names}
        return Host(self.experiment, self.code, self.correction, self.secret, clients)

    def _train(self, task: Train, names: Sequence[str], lent: Lent, release: Release) -> Updates:
        task = self.caught_up(task)
        self._learner.receive(task.model)
        start = {k: t for k, t in task.model.items() if k in self._learner.parameters}
        with _blaming(names):
            cohorts = self._learner.cohorts(task, names)
        sums, groups = Updates(), list[Updates]()
        for cohort in cohorts:
            states = {name: lent.get(name, {}) for name in cohort}
            updates, stacked = self._train_cohort(task, cohort, list(states.values()))
            if task.offline:
                released, errors = Updates(rejected=screen(updates).rejected), dict[str, Tensors]()
            else:
                released, errors = release.updates(updates, task, start, states)
            for name, kept in by_client(stacked, cohort).items():
                old = {key: t for key, t in states[name].items() if not key.startswith("stale/")}
                kept |= errors.get(name, {})
                if name not in released.rejected and (kept or len(old) < len(states[name])):
                    lent[name] = old | kept
            if task.summed:
                sums = accumulate(sums, released)
            else:
                groups.append(released)
        return (sums if task.summed else merge(groups)).to("cpu")

    def caught_up(self, task: Train) -> Train:
        """The task with its compressed parts in full."""
        if task.version is None:
            return task
        self.public.catch_up(task.version, task.whole, task.patches)
        model, extra = (unnest(part, self.public.tensors) for part in ("model", "extra"))
        both = task.model | model
        ordered = {name: both[name] for name in self._learner.names if name in both}
        return replace(task, model=ordered, extra=task.extra | extra, version=None)

    def _train_cohort(
        self, task: Train, cohort: list[str], states: list[Tensors]
    ) -> tuple[Updates, Tensors]:
        if self.interrupt:
            self.interrupt()
        try:
            with _blaming(cohort):
                return self._learner.train(task, cohort, states)
        except ClientError:
            if len(cohort) > 1:  # train them one by one, to learn whose fault it is
                for name, state in zip(cohort, states, strict=True):
                    self._train_cohort(task, [name], [state])
            raise

    def _each(self, names: Sequence[str], compute: Callable[[str], Tally]) -> Statistics:
        rows = []
        for name in names:
            with _blaming([name]):
                rows.append(compute(name))
        return _statistics(names, rows)


def _statistics(names: Sequence[str], rows: Sequence[Tally]) -> Statistics:
    stacked = {key: torch.from_numpy(np.stack([row[key] for row in rows])) for key in rows[0]}
    return Statistics(list(names), stacked)


@contextmanager
def _blaming(names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except CoveyError:
        raise
    except Exception as error:
        raise ClientError(
            f"Client {listing(names, 5)} failed:\n{traceback.format_exc()}"
        ) from error
