"""FedProto: clients keep their own models, and share only each class's mean embedding.

See Tan et al., "FedProto: Federated Prototype Learning across Heterogeneous Clients". The model
must be an `nn.Sequential` that ends in its linear classifier, and all of it stays local:

    covey run EXPERIMENT --set strategy.factory=examples/fedproto.py:make --set 'model.local=["*"]'
"""

import torch
import torch.nn.functional as F

from covey.strategies import Client, LocalStep, Strategy, Updates


class FedProto(LocalStep):
    def __init__(self, pull: float) -> None:
        self.pull = pull

    def train(self, client: Client) -> None:
        body, head = client.model[:-1], client.model[-1]
        sums, counts = torch.zeros_like(head.weight), torch.zeros_like(head.bias)
        optimizer = client.optimizer(client.model.parameters())
        for x, y in client.batches():
            optimizer.zero_grad()
            embedding = body(x)
            loss = client.loss(head(embedding), y)
            if client.received:
                known = client.received["known"][y, None]
                gap = (embedding - client.received["prototypes"][y]) * known
                loss = loss + self.pull * gap.square().mean()
            loss.backward()
            optimizer.step()
            member = F.one_hot(y, len(counts)).to(sums)
            sums += member.T @ embedding.detach()
            counts += member.sum(0)
        # The server weights what it gets by sample count, so send means over this client's data.
        client.send = {"sums": sums / counts.sum(), "counts": counts / counts.sum()}

    def advance(self, state: dict, updates: Updates, total_samples: int) -> dict:
        mean = updates.mean(updates.extra)
        seen = mean["counts"] > 0
        fresh = mean["sums"] / mean["counts"][:, None]
        return {
            "prototypes": torch.where(seen[:, None], fresh, state.get("prototypes", 0)),
            "known": seen | state.get("known", False),
        }


def make(pull: float = 1.0) -> Strategy:
    return Strategy(FedProto(pull))
