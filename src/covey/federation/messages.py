"""Every task that the server sends and every reply. A reply may speak for several clients."""

from dataclasses import dataclass, field

import numpy as np

from covey.models.state import Role, Tensors
from covey.statistics.holdings import Holding, Problem
from covey.statistics.scores import Tally
from covey.updates.updates import Updates


@dataclass(frozen=True)
class Describe:
    """Say what you hold, in counts."""


@dataclass(frozen=True)
class Holdings:
    """The reply to `Describe`."""

    by_client: dict[str, Holding]


@dataclass(frozen=True)
class Measure:
    """Give the statistics of your training data from which this problem is to be completed."""

    problem: Problem


@dataclass(frozen=True)
class Evaluate:
    """Score these shared tensors on one split. If `summed`, tallies may be added on their way."""

    split: str
    model: Tensors
    summed: bool = False


@dataclass(frozen=True)
class Statistics:
    """The reply to `Measure` and `Evaluate`. Each tensor has a leading axis over `clients`.

    Once summed, that axis has one entry.
    """

    clients: list[str]
    values: Tensors

    def tallies(self) -> dict[str, Tally]:
        """Each client's own. A sum goes to the first, and leaves the others' empty."""
        arrays = {key: tensor.numpy() for key, tensor in self.values.items()}
        return {
            name: {key: np.asarray(array[row]) for key, array in arrays.items() if row < len(array)}
            for row, name in enumerate(self.clients)
        }


@dataclass(frozen=True)
class Setup:
    """What stays the same for the whole run. `model` holds frozen and local tensors too.

    `public` is the compressed download's copy, at `version`, as a resumed client has kept it.
    """

    problem: Problem
    noise_multiplier: float | None
    roles: dict[str, Role]
    model: Tensors
    public: Tensors
    version: int


@dataclass(frozen=True)
class Train:
    """Train from these shared tensors. The reply is `Updates`.

    Attributes:
        exchange: Counts from 0 within the round.
        frozen: Shared tensors to leave alone in this exchange.
        summed: Whether updates may be added up on their way.
        version: Under compression, of the public copy that holds the parameters; `model` then has
            only the buffers. The copy comes `whole`, or as the `patches` that a client lacks.
        offline: Whether the client only trains, keeps its model for later, and sends nothing.
    """

    round: int
    exchange: int
    lr: float
    model: Tensors
    extra: Tensors
    frozen: list[str]
    summed: bool
    version: int | None = None
    whole: Tensors = field(default_factory=dict)
    patches: Tensors = field(default_factory=dict)
    offline: bool = False


@dataclass(frozen=True)
class Confirm:
    """The round is over: make the state that it left your own, unless its updates were `void`."""

    round: int
    void: bool = False


@dataclass(frozen=True)
class Journey:
    """What one client's exchange took. A fleet with real links adds these to its replies.

    Attributes:
        compute: Seconds on the client.
        transfer: Seconds on the link, both ways.
    """

    client: str
    bytes_down: int
    compute: float
    transfer: float

    @property
    def seconds(self) -> float:
        """From the task's leaving to the reply's arrival."""
        return self.compute + self.transfer


@dataclass(frozen=True)
class Kept:
    """The reply to `Setup` and `Confirm`.

    Simulated clients have no disk, so their fleet answers `Confirm` itself, with the packed states
    that changed, for the run folder to keep. The server does not look inside.
    """

    states: dict[str, bytes] = field(default_factory=dict)


Task = Describe | Measure | Setup | Train | Evaluate | Confirm
Reply = Holdings | Statistics | Updates | Kept | Journey
