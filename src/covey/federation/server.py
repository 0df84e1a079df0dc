"""The server's side of each task. It sees counts, sums and updates, and never a sample."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from covey.errors import CoveyError, suggestion
from covey.experiment.schema import Experiment
from covey.federation.fleet import Fleet
from covey.federation.messages import (
    Confirm,
    Describe,
    Evaluate,
    Holdings,
    Kept,
    Measure,
    Setup,
    Statistics,
    Task,
    Train,
)
from covey.models.state import Model, Tensors
from covey.statistics.holdings import Holding, Problem
from covey.statistics.scores import Tally
from covey.updates import wire
from covey.updates.downlink import Downlink
from covey.updates.updates import Updates, merge, screen, total

Expected = TypeVar("Expected")


class Server:
    """Asks a fleet's clients, and puts their replies in a fixed order."""

    def __init__(self, fleet: Fleet, joins: Mapping[str, int]) -> None:
        self._fleet, self._joins = fleet, joins
        names = fleet.clients()
        replies = self._ask(Describe(), names, Holdings)
        found = {name: held for reply in replies for name, held in reply.by_client.items()}
        self.holdings: dict[str, Holding] = {name: found[name] for name in names}
        self._holders = {
            split: [name for name in names if split in found[name].samples]
            for split in ("train", "validation", "test")
        }
        for name in joins.keys() - set(self.holders("train")):
            advice = suggestion(name, self.holders("train"))
            raise CoveyError(f"fleet.joins: no training client is named {name!r}. {advice}")
        if not self.present(1):
            raise CoveyError("fleet.joins leaves nobody for round 1.")
        self.total_samples = sum(held.samples.get("train", 0) for held in found.values())

    def holders(self, split: str) -> list[str]:
        """The clients with samples in a split."""
        return self._holders[split]

    def measure(self, problem: Problem) -> list[Tally]:
        """Statistics of the training data of each client that is there from the start."""
        return list(self._statistics(Measure(problem), self.present(1)).values())

    def present(self, round: int) -> list[str]:
        """The training clients that have joined by this round."""
        if not self._joins:
            return self.holders("train")
        return [name for name in self.holders("train") if self._joins.get(name, 1) <= round]

    def set_up(self, experiment: Experiment, problem: Problem, model: Model, link: Tensors) -> None:
        """Tell everyone the problem, the noise and the whole starting model."""
        noise = experiment.privacy.noise_multiplier if experiment.privacy else None
        copy = Downlink(experiment.compression, self.holders("train"), link).copy
        task = Setup(problem, noise, dict(model.roles), model.tensors, copy.tensors, copy.version)
        self._ask(task, list(self.holdings), Kept)

    def train(self, task: Train, clients: Sequence[str]) -> Updates:
        """The usable updates of these clients."""
        replies = [screen(reply) for reply in self._ask(task, clients, Updates)]
        replies.sort(key=lambda reply: reply.clients[:1])
        return merge([total(reply) for reply in replies] if task.summed else replies)

    def evaluate(self, model: Model, split: str) -> tuple[dict[str, Tally], int]:
        """Each holder's tally for a split, and the bytes sent to them."""
        task, clients = Evaluate(split, model.shared), self.holders(split)
        return self._statistics(task, clients), wire.length(task) * len(clients)

    def confirm(self, round: int, clients: Sequence[str]) -> dict[str, Tensors]:
        """Let clients keep a round's state. Return what simulated ones need stored."""
        replies = self._ask(Confirm(round), clients, Kept)
        states = {name: own for reply in replies for name, own in reply.states().items()}
        return dict(sorted(states.items()))

    def _statistics(self, task: Task, clients: Sequence[str]) -> dict[str, Tally]:
        found = {}
        for reply in self._ask(task, clients, Statistics):
            arrays = {key: tensor.numpy() for key, tensor in reply.values.items()}
            for row, name in enumerate(reply.clients):
                found[name] = {key: np.asarray(array[row]) for key, array in arrays.items()}
        return {name: found[name] for name in clients}

    def _ask(self, task: Task, clients: Sequence[str], kind: type[Expected]) -> list[Expected]:
        replies: list[Expected] = []
        for reply in self._fleet.exchange(task, clients):
            assert isinstance(reply, kind)
            replies.append(reply)
        return replies
