"""For an algorithm that replaces local training with a loop of its own."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from covey.experiment.schema import Training
from covey.models.state import Tensors
from covey.strategies.base import Correction


@dataclass
class Client:
    """One client, for the length of one exchange.

    Attributes:
        model: Holds the global weights, and any local ones. What changes in it is the update.
        batches: Gives `(x, y)` for all the epochs, in a fresh order at each call. `x` is a tensor,
            or a dict of them.
        loss: The experiment's `loss(output, y)`.
        received: What the server sent besides the model.
        state: Tensors that this client keeps between rounds. Add to it or replace entries.
        send: Tensors for the server, which finds them in `updates.extra`. Every client must send
            the same names and shapes.
    """

    name: str
    model: nn.Module
    batches: Callable[[], Iterator[tuple[Any, torch.Tensor]]]
    loss: Callable[[Any, torch.Tensor], torch.Tensor]
    lr: float
    training: Training
    received: Tensors
    state: Tensors
    saved_personal: Tensors
    send: Tensors = field(default_factory=dict)
    own_model: nn.Module | None = None

    def personal_model(self) -> nn.Module:
        """This client's own model: at first a copy of `model`. It is kept, and it is scored."""
        if self.own_model is None:
            self.own_model = deepcopy(self.model)
            self.own_model.load_state_dict(self.saved_personal, strict=False)
        return self.own_model

    def optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        """The optimiser of `[training]`, at this round's learning rate."""
        settings = self.training
        if settings.optimizer == "sgd":
            return torch.optim.SGD(parameters, self.lr, settings.momentum, 0, settings.weight_decay)
        kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
        return kind(parameters, self.lr, weight_decay=settings.weight_decay)


class LocalStep(Correction):
    """Subclass this and write `train`. Clients then train one at a time, on every core."""

    @property
    def sends_more(self) -> bool:
        """It may fill `client.send`."""
        return True

    def train(self, client: Client) -> None:
        """Do one client's work."""
        raise NotImplementedError("A LocalStep needs a train(self, client) method.")
