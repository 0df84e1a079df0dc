"""Federated learning as a plain loop over clients, with `torch.optim`.

It shares only the seeds with Covey.
"""

import random
from copy import deepcopy

import torch
import torch.nn.functional as F

from covey.randomness import derive, generator

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def train(model, clients, rounds, training, mu=0.0, loss=F.cross_entropy, seed=0):
    """The global `state_dict` after FedAvg, or FedProx if `mu` is set."""
    model = deepcopy(model).train()
    total = sum(len(y) for _, y in clients.values())
    for number in range(1, rounds + 1):
        states = [
            _local(model, name, *data, number, training, mu, loss, seed)
            for name, data in clients.items()
        ]
        merged = {}
        for key, old in model.state_dict().items():
            shares = (len(y) / total for _, y in clients.values())
            if old.is_floating_point():
                merged[key] = sum(s[key] * share for s, share in zip(states, shares, strict=True))
            else:
                merged[key] = max(state[key] for state in states)
        model.load_state_dict(merged)
    return model.state_dict()


def _local(start, name, x, y, number, training, mu, loss, seed):
    model = deepcopy(start)
    options = {k: v for k, v in training.items() if k in ("lr", "momentum", "weight_decay")}
    optimizer = OPTIMIZERS[training.get("optimizer", "sgd")](
        model.parameters(), **{"weight_decay": 0} | options
    )
    torch.manual_seed(derive(seed, "dropout", number, 0, name))
    random.seed(derive(seed, "dropout", number, 0, name))
    order = generator(seed, "order", number, 0, name)
    for _ in range(training.get("epochs", 1)):
        for rows in torch.from_numpy(order.permutation(len(y))).split(training["batch_size"]):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=training.get("precision") == "bfloat16"):
                output = model(x[rows])
            value = loss(output.float() if output.dtype == torch.bfloat16 else output, y[rows])
            for own, anchor in zip(model.parameters(), start.parameters(), strict=True):
                if mu:
                    value = value + mu / 2 * (own - anchor.detach()).square().sum()
                if own.ndim > 1 and "l2" in training:
                    value = value + training["l2"] * own.square().sum()
            value.backward()
            optimizer.step()
    return model.state_dict()
