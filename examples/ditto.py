"""Ditto: each client trains the global model as usual, and a personal one that is pulled to it.

See Li et al., "Ditto: Fair and Robust Federated Learning Through Personalization".

    covey run EXPERIMENT --set strategy.factory=examples/ditto.py:make
"""

import torch

from covey.strategies import Client, LocalStep, Strategy


class Ditto(LocalStep):
    def __init__(self, pull: float) -> None:
        self.pull = pull

    def train(self, client: Client) -> None:
        personal = client.personal_model()
        self._fit(client, personal, self.pull)
        self._fit(client, client.model, 0.0)

    def _fit(self, client: Client, model: torch.nn.Module, pull: float) -> None:
        start = [weight.detach().clone() for weight in client.model.parameters()]
        optimizer = client.optimizer(model.parameters())
        for x, y in client.batches():
            optimizer.zero_grad()
            pairs = zip(model.parameters(), start, strict=True)
            distance = sum((weight - anchor).square().sum() for weight, anchor in pairs)
            (client.loss(model(x), y) + pull / 2 * distance).backward()
            optimizer.step()


def make(pull: float = 0.1) -> Strategy:
    return Strategy(Ditto(pull))
