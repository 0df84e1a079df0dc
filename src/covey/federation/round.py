"""One round: who takes part, at what learning rate, and what it cost."""

import math
from typing import Any

from covey.experiment.schema import Experiment, Training
from covey.federation.messages import Train
from covey.federation.server import Server
from covey.models.state import Model, Tensors
from covey.randomness import generator
from covey.updates import wire
from covey.updates.updates import Updates

Record = dict[str, Any]
"""One line of `rounds.jsonl`."""


def choose(clients: list[str], fraction: float, seed: int, round: int) -> list[str]:
    """A fraction of the clients, rounded to the nearest and at least one."""
    count = max(1, math.floor(fraction * len(clients) + 0.5))
    if count == len(clients):
        return clients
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

    def __init__(self, server: Server, experiment: Experiment, number: int) -> None:
        self.number, self.total_samples = number, server.total_samples
        self._server, self._exchanges = server, 0
        fraction = experiment.strategy.fraction
        self.clients = choose(server.holders("train"), fraction, experiment.seed, number)
        self.record: Record = {
            "round": number,
            "seconds": 0.0,
            "bytes_up": 0,
            "bytes_down": 0,
            "clients": len(self.clients),
            "lr": learning_rate(experiment.training, number),
        }

    def train(
        self,
        model: Model,
        *,
        extra: Tensors | None = None,
        frozen: tuple[str, ...] = (),
        summed: bool = True,
    ) -> Updates:
        """One exchange: send the model and `extra`, and return the usable updates."""
        record, lr = self.record, self.record["lr"]
        task = Train(self.number, self._exchanges, lr, model.shared, extra or {}, [*frozen], summed)
        updates = self._server.train(task, self.clients)
        self._exchanges += 1
        record["bytes_down"] += wire.length(task) * len(self.clients)
        record["bytes_up"] += updates.sent
        if updates.rejected:
            record["rejected"] = record.get("rejected", {}) | dict(sorted(updates.rejected.items()))
        if updates.clients:
            losses = updates.mean(updates.losses)
            record.setdefault("start_loss", float(losses["first"]))
            record["train_loss"] = float(losses["mean"])
        return updates
