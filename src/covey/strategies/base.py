"""What a strategy is: a local correction, an aggregation rule and a server step."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

from covey.models.network import Network
from covey.models.state import Model, Tensors, nest, unnest, widen
from covey.updates.drift import Drift
from covey.updates.updates import Updates, stacked_state


class Round(Protocol):
    """The round in progress, through which a strategy reaches the clients."""

    number: int
    clients: list[str]
    """Those chosen for this round."""
    everyone: list[str]
    """All that can train, in an order that never changes."""
    total_samples: int
    """The training samples of all who have joined so far."""
    record: dict[str, Any]
    """This round's line of `rounds.jsonl`. A strategy may add plain values."""

    def train(
        self,
        model: Model,
        *,
        extra: Tensors | None = None,
        frozen: tuple[str, ...] = (),
        summed: bool = True,
    ) -> Updates:
        """One exchange: send the model and `extra`, and return the usable updates."""

    def validate(self, model: Model) -> Mapping[str, float]:
        """A model's scores on the pooled validation split."""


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
        return stacked_state(self.state, prefix, self.start)


class Correction:
    """How local steps differ from plain training. This one changes nothing."""

    offsets: ClassVar[bool] = False
    """Whether `drift` sets an offset or tracks gradients. It helps the trainer choose its way."""

    @property
    def sends_more(self) -> bool:
        """Whether clients may send anything besides their change."""
        return type(self).finish is not Correction.finish

    def init(self, model: Model) -> Tensors:
        """The server's state, which goes to the clients with every model."""
        return {}

    def drift(self, local: Local) -> Drift:
        """On the clients, before training."""
        return Drift()

    def finish(self, local: Local, gradient: Tensors) -> tuple[Tensors, Tensors]:
        """On the clients, after training: what to send besides the change, and what to keep."""
        return {}, {}

    def advance(self, state: Tensors, updates: Updates, total_samples: int) -> Tensors:
        """On the server: the next state."""
        return state


class Rule:
    """How changes are combined. This one takes their mean, weighted by sample count."""

    needs_every_update: ClassVar[bool] = False

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """One change for each parameter. What the rule puts in `state` is there next round."""
        return updates.mean(updates.change)

    def combine_buffers(self, updates: Updates) -> Tensors:
        """One change for each float buffer, such as BatchNorm's statistics."""
        return updates.mean(updates.change)


@dataclass(frozen=True)
class ServerStep:
    """How the combined change moves the parameters. This one only scales it."""

    lr: float = 1.0

    def step(self, change: Tensors, state: Tensors) -> Tensors:
        """The move. What the step puts in `state` is there next round."""
        return change if self.lr == 1 else {name: self.lr * it for name, it in change.items()}


@dataclass(frozen=True)
class Strategy:
    """With no arguments, FedAvg.

    See McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized
    Data". Override `round` for a method that needs more than one exchange.
    """

    correction: Correction = field(default_factory=Correction)
    rule: Rule = field(default_factory=Rule)
    server: ServerStep = field(default_factory=ServerStep)

    @property
    def most_exchanges(self) -> int:
        """In one round. Privacy is accounted for this many, and allows no more."""
        return 1

    def prepare(self, network: Network) -> Self:
        """The strategy for this network, if it must know how the layers connect."""
        return self

    def init(self, model: Model) -> Tensors:
        """The server's state before round 1. It is checkpointed with the model."""
        return nest("correction", self.correction.init(model))

    def choose(self, state: Tensors, round: Round) -> list[str]:
        """Who trains. `round.clients` holds those that `strategy.fraction` drew."""
        return round.clients

    def round(self, model: Model, state: Tensors, round: Round) -> tuple[Model, Tensors]:
        """The model and state after one round."""
        return self.exchange(model, state, round)[:2]

    def exchange(
        self, model: Model, state: Tensors, round: Round, frozen: tuple[str, ...] = ()
    ) -> tuple[Model, Tensors, Updates]:
        """Have the clients train, and apply their combined change."""
        state = _follow_shapes(state, model)
        sent, ruling, stepping = (unnest(part, state) for part in ("correction", "rule", "server"))
        summed = not self.rule.needs_every_update
        updates = round.train(model, extra=sent, frozen=frozen, summed=summed)
        if not updates.clients:
            return model, state, updates

        parameters = {k: t for k, t in updates.change.items() if model.roles[k].kind == "parameter"}
        buffers = {k: t for k, t in updates.change.items() if k not in parameters}
        change = self.rule.combine(replace(updates, change=parameters), model, ruling, round)
        # A server optimiser could make a variance negative, so buffers pass it by.
        move = self.server.step(change, stepping)
        move = move | self.rule.combine_buffers(replace(updates, change=buffers))
        moved = {name: model.tensors[name] + it for name, it in move.items()}

        sent = self.correction.advance(sent, updates, round.total_samples)
        state = state | nest("correction", sent) | nest("rule", ruling) | nest("server", stepping)
        return model.replace(moved | updates.highest_counters()), state, updates


def _follow_shapes(state: Tensors, model: Model) -> Tensors:
    """Widen state that is named after a tensor of the model, if that has grown."""
    named = {key: model.tensors.get(key.rpartition("/")[2], it) for key, it in state.items()}
    return {key: widen(tensor, named[key].shape) for key, tensor in state.items()}
