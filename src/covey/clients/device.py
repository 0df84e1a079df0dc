"""One client on a machine of its own, which trusts neither the network nor the server."""

from dataclasses import replace
from pathlib import Path

import torch

from covey.clients.host import Host
from covey.clients.journal import Entry, Journal
from covey.clients.policy import Floor, check_noise
from covey.errors import CoveyError, listing
from covey.federation import messages
from covey.federation.messages import Evaluate, Measure, Setup, Statistics, Train
from covey.federation.orders import Declined, Done, Order
from covey.models.building import build, with_defaults
from covey.models.flops import flops_a_sample
from covey.models.state import Tensors
from covey.statistics.holdings import Problem
from covey.statistics.scores import Tally
from covey.strategies import Strategy
from covey.updates import wire
from covey.updates.compression import as_tensor
from covey.updates.updates import Update, Updates

_WORTH_THREADS = 5e7  # operations in a step; below this, threads cost more than they gain


class Device:
    """Answers orders through a host of one, and keeps its state in a journal."""

    def __init__(self, host: Host, strategy: Strategy, journal: Path, floor: Floor | None) -> None:
        (self.name,) = host.clients
        self._outbox: list[Update] = []
        self._host = replace(host, outbox=self._outbox.append)
        self._experiment, self._strategy = host.experiment, strategy
        self._journal, self._floor = Journal(journal), floor
        described = host.handle(messages.Describe(), [self.name], {})
        assert isinstance(described, messages.Holdings)
        self.holding = described.by_client[self.name]
        self.setup: Setup | None = None

    def answer(self, order: Order, task: Measure | Setup | Train | Evaluate) -> bytes:
        """The bytes to send back."""
        if isinstance(task, Setup | Measure):
            self._check(task.problem)
        if isinstance(task, Setup):
            self._set_up(task)
            return wire.encode(Done())
        if reason := self._objection(task):
            return wire.encode(Declined(reason))
        if isinstance(task, Train):
            return self._train(order, task)
        return wire.encode(self._host.handle(task, [self.name], {self.name: self.state(order)}))

    def setup_now(self) -> Setup:
        """What would set a new process up as this one is, with its compressed download."""
        assert self.setup
        public = self._host.public
        return replace(self.setup, public=public.tensors, version=public.version)

    def state(self, order: Order) -> Tensors:
        """The state that the device's latest counted update left."""
        entry = self._journal.get(order.counted)
        return entry.state if entry else {}

    def held_out_scores(self, order: Order, model: Tensors) -> dict[str, Tally]:
        """For the owner's own eyes: a model's tally on each held-out split."""
        states, found = {self.name: self.state(order)}, {}
        for split in self._host.clients[self.name].keys() - {"train"}:
            reply = self._host.handle(Evaluate(split, model), [self.name], states)
            assert isinstance(reply, Statistics)
            found[split] = reply.tallies()[self.name]
        return dict(sorted(found.items(), reverse=True))

    def _check(self, problem: Problem) -> None:
        """Go by what was said on joining, so that a refusal tells nothing more of the data."""
        held, signal = self.holding, self._experiment.signal
        if (
            (problem.inputs, problem.target) != (held.inputs, held.target)
            or not set(held.labels) <= set(problem.classes or ())
            or (problem.projection and not (signal and signal.lda))
        ):
            raise CoveyError("The server's task does not fit the experiment, or this site's data.")

    def _objection(self, task: Measure | Train | Evaluate) -> str | None:
        private = self._experiment.privacy
        split = task.split if isinstance(task, Evaluate) else "train"
        if split not in self._host.clients[self.name]:
            return "it has no such data"
        if isinstance(task, Measure):
            return "privacy forbids statistics without noise" if private else None
        if not self.setup:
            return "it has not been set up"
        if isinstance(task, Evaluate) and (self._floor or (private and split == "train")):
            return "its owner's privacy floor keeps its scores at home"
        if isinstance(task, Evaluate) and self._experiment.keeps_scores:
            return "privacy keeps its scores at home"
        if isinstance(task, Train) and not 0 < task.round <= self._experiment.rounds:
            return "it agreed to fewer rounds"
        return None

    def _set_up(self, task: Setup) -> None:
        code, problem = self._host.code, task.problem
        network = build(with_defaults(self._experiment, problem, code), code.model, problem)
        settings, own = self._experiment.strategy, network.tensors()
        grows = "feddist" in settings.parts or not settings.name
        odd = own.keys() ^ task.model.keys() or {
            name for name, t in own.items() if not grows and t.shape != task.model[name].shape
        }
        if odd:
            raise CoveyError(
                f"This model is not the server's: they differ in {listing(sorted(odd), 4)}."
            )
        self._strategy = self._strategy.prepare(network)
        check_noise(self._experiment, self._strategy, task.noise_multiplier, self._floor)
        if self.setup and self.setup.noise_multiplier != task.noise_multiplier:
            raise CoveyError("The server has changed the noise.")
        step = flops_a_sample(network, own) * self._experiment.training.batch_size
        torch.set_num_threads(self._experiment.fleet.workers or 1 if step > _WORTH_THREADS else 1)
        self._host.handle(task, [self.name], {})
        self.setup = task

    def _train(self, order: Order, task: Train) -> bytes:
        moment, private = (task.round, task.exchange), self._experiment.privacy is not None
        task = self._host.caught_up(task)
        # Two answers under the same noise would give the noise away, so there is never a second.
        if (entry := self._journal.get(moment)) and (private or entry.digest == order.digest):
            return entry.answer[""].numpy().tobytes()
        if private and (
            moment <= self._journal.latest or not 0 <= task.exchange < self._strategy.most_exchanges
        ):
            return wire.encode(Declined("its privacy budget does not cover this exchange"))
        self._outbox.clear()
        states = {self.name: self.state(order)}
        updates = self._host.handle(replace(task, summed=False), [self.name], states)
        assert isinstance(updates, Updates)
        if updates.rejected:
            answer = wire.encode(Declined(updates.rejected[self.name]))
        else:
            answer = wire.encode(Done() if task.offline else self._outbox.pop())
        entry = Entry(order.digest, states[self.name], {"": as_tensor(answer)})
        self._journal.put(moment, entry, private)
        self._journal.prune(task.round, order.kept)
        return answer
