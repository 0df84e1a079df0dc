"""What is known of a trained model beside its weights, and what runs those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covey.statistics.holdings import Problem

Backend = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""From a batch of scaled inputs to logits or scaled values: torch, or ONNX Runtime."""


@dataclass(frozen=True)
class Fitted:
    """All that a run learnt outside the network.

    Attributes:
        threshold: The probability at which the positive class is detected.
        band: A forecast's 80% band, as shares of the load's level.
        votes: How many windows in a row are averaged before `watch` decides.
        readings: The shapes of one reading in the training files, where they are known.
    """

    problem: Problem
    threshold: float | None = None
    band: dict[str, float] | None = None
    votes: int = 1
    readings: list[list[int]] | None = None

    def mismatch(self, shape: Sequence[int]) -> str | None:
        """In words, how readings of this shape differ from those in training, if they do."""
        if not self.readings or list(shape) in self.readings:
            return None
        given, *own = (" by ".join(map(str, it)) for it in (shape, *self.readings))
        return f"its readings are {given}, and those in training were {' or '.join(own)}"
