"""The server's side of each task. It sees counts, sums and updates, and never a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from heapq import nsmallest
from typing import Any, TypeVar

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
from covey.randomness import derive
from covey.startup import collector_paused
from covey.statistics.holdings import SPLITS, Holding, Problem
from covey.statistics.scores import Tally
from covey.updates.downlink import Downlink
from covey.updates.updates import Updates, accumulate, merge, screen

Expected = TypeVar("Expected")

_AT_ONCE = 2000  # clients whose counts, scores and lent states memory holds together
_OFTEN_EQUAL = ("inputs", "target", "samples", "recordings", "labels")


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
        with collector_paused():
            self.holdings = known = self.holdings | dict(self._describe(names))
        self._samples: dict[str, list[str]] = {}
        self._places: dict[str, int] = {}
        self._present: tuple[int, list[str]] = -1, []
        self._traits: dict[str, dict[str, Any]] = {}
        self._holders = {
            split: [name for name in known if split in known[name].samples] for split in SPLITS
        }
        self._total = sum(held.samples.get("train", 0) for held in known.values())
        return True

    def holders(self, split: str) -> list[str]:
        """The clients with samples in a split."""
        return self._holders[split]

    def places(self) -> dict[str, int]:
        """Each training client's place among them all."""
        self._places = self._places or {k: row for row, k in enumerate(self.holders("train"))}
        return self._places

    def scorers(self, split: str) -> list[str]:
        """Those of them who may be asked for scores. A simulation's user holds all the data."""
        return [] if self.real and self._experiment.keeps_scores else self.holders(split)

    def sample(self, split: str) -> list[str]:
        """At most `evaluation.clients` of them: the same each round, so that rounds compare."""
        most, seed = self._experiment.evaluation.clients, self._experiment.seed
        if len(holders := self.scorers(split)) > most and split not in self._samples:
            drawn = set(nsmallest(most, holders, key=lambda name: derive(seed, "scored", name)))
            self._samples[split] = [name for name in holders if name in drawn]
        return self._samples.get(split, holders)

    def total_samples(self, round: int) -> int:
        """The training samples of all who have joined by this round."""
        to_come = (k for k, first in self._experiment.fleet.joins.items() if first > round)
        held = (self.holdings[name] for name in to_come if name in self.holdings)
        return self._total - sum(it.samples.get("train", 0) for it in held)

    def trait(self, key: str) -> dict[str, Any]:
        """Each training client's value of a setting in `availability`."""
        if key not in self._traits:
            self._traits[key] = self._experiment.availability.each(key, self.holders("train"))
        return self._traits[key]

    def measure(self, problem: Problem) -> Iterator[Tally]:
        """Statistics of the training data of each client that is there from the start."""
        return (tally for _, tally in self.tallies(Measure(problem), self.present(1)))

    def present(self, round: int) -> list[str]:
        """The training clients that have joined by this round, and have not left."""
        experiment = self._experiment
        moves = [*experiment.fleet.joins.values(), *experiment.availability.leaves.values()]
        if (past := sum(it <= round for it in moves)) != self._present[0]:
            self._present = past, availability.present(experiment, self.holders("train"), round)
        return self._present[1]

    def set_up(self, experiment: Experiment, problem: Problem, model: Model, link: Tensors) -> None:
        """Tell everyone the problem, the noise and the whole starting model."""
        noise = experiment.privacy.noise_multiplier if experiment.privacy else None
        copy = Downlink(experiment.compression, self.places() if link else {}, link).copy
        task = Setup(problem, noise, dict(model.roles), model.tensors, copy.tensors, copy.version)
        self._ask(task, list(self.holdings), Kept)

    def train(self, task: Train, clients: Sequence[str]) -> tuple[Updates, list[Journey]]:
        """The usable updates of these clients, and what they took if the links are real."""
        arrived = list(self._fleet.exchange(task, clients))
        replies = [screen(reply) for reply in arrived if isinstance(reply, Updates)]
        replies.sort(key=lambda reply: reply.clients[:1])
        merged = reduce(accumulate, replies, Updates()) if task.summed else merge(replies)
        return merged, [reply for reply in arrived if isinstance(reply, Journey)]

    def tallies(
        self, task: Measure | Evaluate, clients: Sequence[str]
    ) -> Iterator[tuple[str, Tally]]:
        """The name and the tally of each of these clients that answers."""
        for part in _parts(clients):
            replies = self._ask(task, part, Statistics)
            found = {name: tally for reply in replies for name, tally in reply.tallies().items()}
            yield from ((name, found[name]) for name in part if name in found)

    def confirm(self, round: int, clients: Sequence[str], void: bool) -> dict[str, bytes]:
        """Let clients keep a round's state. Return what simulated ones need stored."""
        replies = self._ask(Confirm(round, void), clients, Kept)
        states = {name: own for reply in replies for name, own in reply.states.items()}
        return dict(sorted(states.items()))

    def _describe(self, clients: Sequence[str]) -> Iterator[tuple[str, Holding]]:
        """Equal values become one object, which saves two thirds of a crowd's holdings."""
        for part in _parts(clients):
            replies = self._ask(Describe(), part, Holdings)
            found = {name: held for reply in replies for name, held in reply.by_client.items()}
            seen: dict[str, Any] = {}
            for name in part:
                held = found[name]
                counts = {k: seen.setdefault(repr(it), it) for k, it in held.label_counts.items()}
                own = ((key, getattr(held, key)) for key in _OFTEN_EQUAL)
                shared = {key: seen.setdefault(repr(it), it) for key, it in own}
                yield name, replace(held, label_counts=counts, **shared)

    def _ask(self, task: Task, clients: Sequence[str], kind: type[Expected]) -> list[Expected]:
        return [reply for reply in self._fleet.exchange(task, clients) if isinstance(reply, kind)]


def _parts(clients: Sequence[str]) -> Iterator[Sequence[str]]:
    return (clients[start : start + _AT_ONCE] for start in range(0, len(clients), _AT_ONCE))
