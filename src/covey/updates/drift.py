"""How a strategy bends a client's local steps."""

from dataclasses import dataclass, field
from typing import Literal

from covey.models.state import Tensors


@dataclass(frozen=True)
class Drift:
    """Each step uses the gradient `g + offset + pull * (weights - weights at the round's start)`.

    Attributes:
        pull: Applies to the shared parameters.
        offset: By parameter, with a leading axis over the cohort's clients.
        track: Which uncorrected gradient to return: the mean over the round's `steps`, or that of
            all the client's data at the round's `start`.
        momentum: Whether the client's own momentum applies.
    """

    pull: float = 0.0
    offset: Tensors = field(default_factory=dict)
    track: Literal["steps", "start"] | None = None
    momentum: bool = True
