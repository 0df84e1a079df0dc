"""One round: who takes part, at what learning rate, and what it cost."""

import math
from dataclasses import dataclass, replace
from typing import Any

from covey.errors import CoveyError
from covey.experiment.schema import Experiment, Training
from covey.federation import availability, privacy
from covey.federation.attendance import Attendance
from covey.federation.messages import Evaluate, Train
from covey.federation.server import Server
from covey.models.state import Model, Tensors, nest
from covey.privacy.secret import Secret
from covey.randomness import generator
from covey.statistics.holdings import Problem
from covey.statistics.scores import pool, scores
from covey.strategies import Strategy
from covey.updates import wire
from covey.updates.compression import like_parameters
from covey.updates.downlink import Downlink
from covey.updates.updates import Updates

Record = dict[str, Any]
"""One line of `rounds.jsonl`."""

_SCORED_APART = 200  # clients; more are worth putting in shared batches


@dataclass(frozen=True)
class Federation:
    """What every round of a run shares."""

    experiment: Experiment
    problem: Problem
    strategy: Strategy
    server: Server
    secret: Secret | None
    flops: float = 0.0
    """Of training on one sample, for each value that trains."""


def size(model: Model) -> int:
    """The number of values that train."""
    roles = model.roles.items()
    return sum(
        model.tensors[k].numel()
        for k, it in roles
        if it.kind == "parameter" and it.scope != "frozen"
    )


def choose(clients: list[str], fraction: float, seed: int, round: int) -> list[str]:
    """A fraction of the clients, rounded to the nearest and at least one."""
    count = max(1, math.floor(fraction * len(clients) + 0.5))
    if count == len(clients):
        return list(clients)
    drawn = generator(seed, "clients", round).choice(len(clients), count, replace=False)
    return [clients[number] for number in sorted(drawn)]


def learning_rate(training: Training, round: int) -> float:
    """`lr` in round 1, falling to `lr * decay_to` in round `decay_rounds`, and staying there."""
    if training.schedule == "constant":
        return training.lr
    progress = min(1.0, (round - 1) / max(1, (training.decay_rounds or 1) - 1))
    if training.schedule == "exponential":
        return float(training.lr * training.decay_to**progress)
    wave = (1 + math.cos(math.pi * progress)) / 2
    return training.lr * (training.decay_to + (1 - training.decay_to) * wave)


class Round:
    """Carries out a strategy's exchanges, and keeps the round's record."""

    def __init__(self, federation: Federation, number: int, state: Tensors, link: Tensors) -> None:
        experiment, self._server = federation.experiment, federation.server
        self._federation, self._exchanges = federation, 0
        self.number, self.total_samples = number, self._server.total_samples(number)
        self.everyone = self._server.holders("train")
        self._downlink = None
        if experiment.compression.active:
            self._downlink = Downlink(experiment.compression, self._server.places(), link)
        self._secret = federation.secret if experiment.server_adds_noise else None
        fraction, present = experiment.strategy.fraction, self._server.present(number)
        if self._secret:
            self.clients = privacy.sample(present, fraction, self._secret, number)
        else:
            self.clients = choose(present, fraction, experiment.seed, number)
        self.record: Record = {"round": number, "seconds": 0.0, "bytes_up": 0, "bytes_down": 0}
        self.clients = list(dict.fromkeys(federation.strategy.choose(state, self)))
        for name in self.clients:
            if not ((held := self._server.holdings.get(name)) and "train" in held.samples):
                raise CoveyError(f"The strategy chose {name!r}, which is no training client.")
        self._offline = availability.offline(experiment, self._server.trait, self.clients, number)
        offline = set(self._offline)
        self.clients = [name for name in self.clients if name not in offline]
        self.record |= {
            "clients": len(self.clients),
            "lr": learning_rate(experiment.training, number),
        }
        self._attendance = Attendance(experiment, self._server, self.record, self._offline)
        self._void = False
        if experiment.attack and not self._secret:
            attackers = set(experiment.attack.clients or ())
            self.record["attackers"] = [name for name in self.clients if name in attackers]

    def train(
        self,
        model: Model,
        *,
        extra: Tensors | None = None,
        frozen: tuple[str, ...] = (),
        summed: bool = True,
    ) -> Updates:
        """One exchange: send the model and `extra`, and return the usable updates."""
        experiment, record, exchange = self._federation.experiment, self.record, self._exchanges
        self._exchanges += 1
        if experiment.privacy and exchange >= self._federation.strategy.most_exchanges:
            raise CoveyError("Under privacy, a strategy must state its most_exchanges in a round.")
        summed = summed or bool(self._secret)
        task = Train(
            self.number, exchange, record["lr"], model.shared, extra or {}, [*frozen], summed
        )
        flops = self._federation.flops * size(model)
        if self._offline and experiment.availability.offline == "train" and not exchange:
            self._attendance.train_offline(task, flops)
        updates = self._attendance.train(task, self._deliveries(task, model), flops)
        if updates.rejected:
            record["rejected"] = record.get("rejected", {}) | dict(sorted(updates.rejected.items()))
        if self._below_quorum(updates):
            record["below_quorum"], self._void = True, not exchange
            return Updates()
        if updates.losses:
            losses = updates.mean(updates.losses)
            record.setdefault("start_loss", float(losses["first"]))
            record["train_loss"] = float(losses["mean"])
        if not self._secret:
            return updates
        floats = {
            k: t for k, t in model.shared.items() if t.is_floating_point() and k not in frozen
        }
        random = self._secret.generator("sum", self.number, exchange)
        return privacy.noisy_mean(
            updates, floats, experiment, len(self._server.present(self.number)), random
        )

    def link(self) -> Tensors:
        """The state of compressed downloads, for the checkpoint."""
        return self._downlink.state() if self._downlink else {}

    def confirm(self) -> dict[str, bytes]:
        """Let the clients keep this round's state. Return what must be stored for them."""
        states = self._server.confirm(self.number, self.clients, self._void)
        return states | (
            self._server.confirm(self.number, self._offline, False) if self._offline else {}
        )

    def _below_quorum(self, updates: Updates) -> bool:
        """Under the server's noise, who took part is secret, so it must not decide anything."""
        quorum = self._federation.experiment.availability.quorum or 0
        drawn = len(self.clients) + len(self._offline)
        return not self._secret and len(updates.clients) < min(quorum, drawn)

    def _deliveries(self, task: Train, model: Model) -> list[tuple[list[str], Train]]:
        """The task in each form that some of the clients get it, with who does."""
        if not (self._downlink and (parameters := model.parameters)):
            return [(self.clients, task)]
        extra = like_parameters(task.extra, parameters)
        self._downlink.publish(nest("model", parameters) | nest("extra", extra))
        rest = replace(
            task,
            model={name: tensor for name, tensor in task.model.items() if name not in parameters},
            extra={name: tensor for name, tensor in task.extra.items() if name not in extra},
            version=self._downlink.copy.version,
        )
        needs = self._downlink.deliver(self.clients)
        return [(names, replace(rest, whole=whole, patches=own)) for names, whole, own in needs]

    def validate(self, model: Model) -> dict[str, float]:
        """A model's scores on the pooled validation split, for a strategy to act on."""
        if self._federation.experiment.privacy:
            raise CoveyError(
                "Under privacy, a strategy may not act on scores, which have no noise."
            )
        if not self._server.holders("validation"):
            raise CoveyError("This strategy needs validation data. Set split.validation.")
        return self.score(model, "validation")

    def score(self, model: Model, split: str) -> dict[str, float]:
        """A model's scores on one split, pooled over the server's sample of its holders."""
        if not (clients := self._server.sample(split)):
            return {}
        task = Evaluate(split, model.shared, summed=len(clients) > _SCORED_APART)
        tallies = [tally for _, tally in self._server.tallies(task, clients)]
        sent = wire.length(task) * len(tallies)
        self.record["bytes_down_to_evaluate"] = self.record.get("bytes_down_to_evaluate", 0) + sent
        if len(clients) < len(self._server.holders(split)):
            self.record[f"{split}_clients"] = len(tallies)
        return scores(pool(tallies), self._federation.problem.positive)
