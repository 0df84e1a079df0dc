"""The server's side of each task. It sees counts, sums and updates, and never a sample."""

from collections.abc import Sequence
from typing import TypeVar

from covey.experiment.schema import Experiment
from covey.federation import availability
from covey.federation.fleet import Fleet
from covey.federation.messages import (
    Confirm,
    Describe,
    Evaluate,
    Holdings,
    Journey,
    Kept,
    Measure,
    Setup,
    Statistics,
    Task,
    Train,
)
from covey.models.state import Model, Tensors
from covey.statistics.holdings import SPLITS, Holding, Problem
from covey.statistics.scores import Tally
from covey.updates import wire
from covey.updates.downlink import Downlink
from covey.updates.updates import Updates, merge, screen, total

Expected = TypeVar("Expected")


class Server:
    """Asks a fleet's clients, and puts their replies in a fixed order."""

    def __init__(self, fleet: Fleet, experiment: Experiment) -> None:
        self._fleet, self._experiment, self.real = fleet, experiment, fleet.real
        self.holdings: dict[str, Holding] = {}
        self.admit()
        if not self.real:  # a real fleet checks against the invited, who may still be to come
            availability.check_names(experiment, self.holders("train"))

    def admit(self) -> bool:
        """Learn what any new clients hold, and return whether there were any."""
        if not (names := self._fleet.clients()[len(self.holdings) :]):
            return False
        replies = self._ask(Describe(), names, Holdings)
        found = {name: held for reply in replies for name, held in reply.by_client.items()}
        self.holdings = known = self.holdings | {name: found[name] for name in names}
        self._holders = {
            split: [name for name in known if split in known[name].samples] for split in SPLITS
        }
        self.total_samples = sum(held.samples.get("train", 0) for held in known.values())
        return True

    def holders(self, split: str) -> list[str]:
        """The clients with samples in a split."""
        return self._holders[split]

    def measure(self, problem: Problem) -> list[Tally]:
        """Statistics of the training data of each client that is there from the start."""
        return list(self._statistics(Measure(problem), self.present(1)).values())

    def present(self, round: int) -> list[str]:
        """The training clients that have joined by this round, and have not left."""
        return availability.present(self._experiment, self.holders("train"), round)

    def set_up(self, experiment: Experiment, problem: Problem, model: Model, link: Tensors) -> None:
        """Tell everyone the problem, the noise and the whole starting model."""
        noise = experiment.privacy.noise_multiplier if experiment.privacy else None
        copy = Downlink(experiment.compression, self.holders("train"), link).copy
        task = Setup(problem, noise, dict(model.roles), model.tensors, copy.tensors, copy.version)
        self._ask(task, list(self.holdings), Kept)

    def train(self, task: Train, clients: Sequence[str]) -> tuple[Updates, list[Journey]]:
        """The usable updates of these clients, and what they took if the links are real."""
        arrived = list(self._fleet.exchange(task, clients))
        replies = [screen(reply) for reply in arrived if isinstance(reply, Updates)]
        replies.sort(key=lambda reply: reply.clients[:1])
        merged = merge([total(reply) for reply in replies] if task.summed else replies)
        return merged, [reply for reply in arrived if isinstance(reply, Journey)]

    def evaluate(self, model: Model, split: str) -> tuple[dict[str, Tally], int]:
        """Each holder's tally for a split, and the bytes sent to them."""
        task, clients = Evaluate(split, model.shared), self.holders(split)
        tallies = self._statistics(task, clients)
        return tallies, wire.length(task) * len(tallies)

    def confirm(self, round: int, clients: Sequence[str], void: bool) -> dict[str, Tensors]:
        """Let clients keep a round's state. Return what simulated ones need stored."""
        replies = self._ask(Confirm(round, void), clients, Kept)
        states = {name: own for reply in replies for name, own in reply.states().items()}
        return dict(sorted(states.items()))

    def _statistics(self, task: Task, clients: Sequence[str]) -> dict[str, Tally]:
        replies = self._ask(task, clients, Statistics)
        found = {name: tally for reply in replies for name, tally in reply.tallies().items()}
        return {name: found[name] for name in clients if name in found}

    def _ask(self, task: Task, clients: Sequence[str], kind: type[Expected]) -> list[Expected]:
        return [reply for reply in self._fleet.exchange(task, clients) if isinstance(reply, kind)]
