"""How a strategy bends a client's local steps."""

from dataclasses import dataclass, field

from covey.models.state import Tensors


@dataclass(frozen=True)
class Drift:
    """Each step uses the gradient `g + offset + pull * (weights - weights at the round's start)`.

    Attributes:
        pull: Applies to the shared parameters.
        offset: By parameter, with a leading axis over the cohort's clients.
        track: Whether to return the mean of the uncorrected gradients `g`.
    """

    pull: float = 0.0
    offset: Tensors = field(default_factory=dict)
    track: bool = False
