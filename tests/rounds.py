"""Drive a strategy with made-up updates, in place of clients."""

import torch

import covey
from covey.models.state import Model, Role
from covey.strategies import named
from covey.updates.updates import Updates, total


class Scripted:
    """A round whose clients return the given changes, as `{name: [clients, ...]}`."""

    def __init__(self, number, *changes, samples=None):
        self.number, self.record, self.frozen = number, {}, []
        self._changes = [{k: torch.as_tensor(v).double() for k, v in c.items()} for c in changes]
        count = len(next(iter(self._changes[0].values())))
        self.clients = self.everyone = [f"c{row}" for row in range(count)]
        self._samples = samples or [1] * count
        self.total_samples = sum(self._samples)

    def train(self, model, *, extra=None, frozen=(), summed=True):
        self.frozen.append(frozen)
        updates = Updates(self.clients, self._samples, self._changes.pop(0))
        return total(updates) if summed else updates


def strategy(name, **options):
    return named.resolve(covey.load({"strategy": {"name": name} | options}))[1]


def model(**tensors):
    values = {name: torch.as_tensor(value).double() for name, value in tensors.items()}
    return Model(values, dict.fromkeys(values, Role("parameter", "shared")))


def play(strategy, model, *rounds, samples=None):
    """The tensors and the record after each round."""
    state, history = strategy.init(model), []
    for number, change in enumerate(rounds, start=1):
        round = Scripted(number, change, samples=samples)
        model, state = strategy.round(model, state, round)
        history.append(({k: t.tolist() for k, t in model.tensors.items()}, round.record))
    return history
