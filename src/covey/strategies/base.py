"""What a strategy is: a local correction and an aggregation rule, over explicit state."""

from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import torch

from covey.models.state import Model, Tensors, nest, unnest, widen
from covey.updates.drift import Drift
from covey.updates.updates import Updates


class Round(Protocol):
    """The round in progress, through which a strategy reaches the chosen clients."""

    number: int
    total_samples: int
    """The training samples of all clients, chosen or not."""

    def train(
        self,
        model: Model,
        *,
        extra: Tensors | None = None,
        frozen: tuple[str, ...] = (),
        summed: bool = True,
    ) -> Updates:
        """One exchange: send the model and `extra`, and return the usable updates."""


@dataclass(frozen=True)
class Local:
    """What a cohort of clients has when it trains.

    Attributes:
        start: The shared parameters being trained, with a leading axis over the clients.
        received: The `extra` tensors that the server sent.
        state: What each client kept from before, as one mapping for each.
    """

    start: Tensors
    received: Tensors
    state: list[Tensors]

    def kept(self, prefix: str) -> Tensors:
        """Stack the clients' state under `prefix/`, with zeros for new clients and new units."""
        stacked = {name: torch.zeros_like(like) for name, like in self.start.items()}
        for row, own in enumerate(self.state):
            for name, tensor in unnest(prefix, own).items():
                if name in stacked:
                    stacked[name][row] = widen(tensor, stacked[name].shape[1:])
        return stacked


class Correction:
    """How local steps differ from plain training. This one changes nothing."""

    offsets: ClassVar[bool] = False
    """Whether `drift` sets an offset or tracks gradients. It helps the trainer choose its way."""

    def init(self, model: Model) -> Tensors:
        """The server's state, which goes to the clients with every model."""
        return {}

    def drift(self, local: Local) -> Drift:
        """On the clients, before training."""
        return Drift()

    def finish(self, local: Local, mean_gradient: Tensors) -> tuple[Tensors, Tensors]:
        """On the clients, after training: what to send besides the change, and what to keep."""
        return {}, {}

    def advance(self, state: Tensors, updates: Updates, total_samples: int) -> Tensors:
        """On the server: the next state."""
        return state


class Rule:
    """How changes are combined. This one takes their mean, weighted by sample count."""

    needs_every_update: ClassVar[bool] = False

    def combine(self, updates: Updates) -> Tensors:
        """One change for each tensor."""
        return updates.mean(updates.change)


@dataclass(frozen=True)
class Strategy:
    """With no arguments, FedAvg.

    See McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized
    Data". Override `round` for a method that needs more than one exchange.
    """

    correction: Correction = field(default_factory=Correction)
    rule: Rule = field(default_factory=Rule)

    def init(self, model: Model) -> Tensors:
        """The server's state before round 1. It is checkpointed with the model."""
        return nest("correction", self.correction.init(model))

    def round(self, model: Model, state: Tensors, round: Round) -> tuple[Model, Tensors]:
        """The model and state after one round."""
        return self.exchange(model, state, round)

    def exchange(
        self, model: Model, state: Tensors, round: Round, frozen: tuple[str, ...] = ()
    ) -> tuple[Model, Tensors]:
        """Have the clients train, and apply their combined change."""
        state = _follow_shapes(state, model)
        sent = unnest("correction", state)
        updates = round.train(
            model, extra=sent, frozen=frozen, summed=not self.rule.needs_every_update
        )
        if not updates.clients:
            return model, state
        moved = {name: model.tensors[name] + it for name, it in self.rule.combine(updates).items()}
        advanced = self.correction.advance(sent, updates, round.total_samples)
        return model.replace(moved | updates.highest_counters()), state | nest(
            "correction", advanced
        )


def _follow_shapes(state: Tensors, model: Model) -> Tensors:
    """Widen state that is named after a tensor of the model, if that has grown."""
    named = {
        key: model.tensors.get(key.rpartition("/")[2], tensor) for key, tensor in state.items()
    }
    return {key: widen(tensor, named[key].shape) for key, tensor in state.items()}
