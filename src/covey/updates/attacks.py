"""Simulated attacks: what a bad client does to its update or its labels."""

import math
from collections.abc import Collection

import torch

from covey.errors import CoveyError, suggestion
from covey.experiment.safeguards import Attack
from covey.privacy.secret import gaussian
from covey.randomness import generator
from covey.updates.updates import Updates, norms

_STRENGTHS = {"sign-flip": 1.0, "scale": 1000.0, "noise": 10.0, "label-flip": None}


def resolve(attack: Attack, clients: list[str], seed: int) -> Attack:
    """Name the attackers, among the clients that train. A larger fraction only adds to them."""
    names = attack.clients
    if names is None:
        count = math.floor((attack.fraction or 0) * len(clients) + 0.5)
        if attack.fraction and not count:
            raise CoveyError(f"attack.fraction of {len(clients)} clients is nobody. Raise it.")
        drawn = generator(seed, "attackers").permutation(len(clients))[:count]
        names = [clients[number] for number in sorted(drawn)]
    known = set(clients)
    for name in names:
        if name not in known:
            raise CoveyError(
                f"attack.clients: {name!r} does not train. {suggestion(name, clients)}"
            )
    strength = attack.strength or _STRENGTHS[attack.kind]
    return attack.model_copy(update={"fraction": None, "clients": names, "strength": strength})


def poison(
    updates: Updates, attack: Attack, parameters: Collection[str], *moment: str | int
) -> Updates:
    """Alter the attackers' changes to the parameters, in place. `moment` seeds the noise."""
    strength = attack.strength or 1.0
    attackers = set(updates.clients).intersection(attack.clients or ())
    for row, client in enumerate(updates.clients):
        own = [
            tensor[row : row + 1] for name, tensor in updates.change.items() if name in parameters
        ]
        if client not in attackers or attack.kind == "label-flip" or not own:
            continue
        if attack.kind == "noise":
            random = generator(0, "attack", *moment, client)
            size = float(norms(own)) / math.sqrt(sum(tensor.numel() for tensor in own))
            torch._foreach_add_(own, [gaussian(t, 1, random) * (strength * size) for t in own])
        else:
            torch._foreach_mul_(own, -strength if attack.kind == "sign-flip" else strength)
    return updates


def flip_labels(y: torch.Tensor, classes: int | None) -> torch.Tensor:
    """Call each class the next one, or mirror values about the client's mean."""
    return 2 * y.mean(0) - y if classes is None else (y + 1) % classes
