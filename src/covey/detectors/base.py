"""What every detector gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from covey.errors import CoveyError


@dataclass(frozen=True)
class Found:
    """The objects in one frame.

    Attributes:
        boxes: `[objects, 4]`, as x1, y1, x2, y2 in the frame's pixels.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


class Model(Protocol):
    """A loaded detector. Each kind's module has one, as `Model(settings)`."""

    names: Mapping[int, str]

    def __call__(self, image: Image.Image) -> Found:
        """Look at one RGB frame."""


def missing_extra(what: str) -> CoveyError:
    """The error for a library that is not installed, or does not import."""
    return CoveyError(f"{what}. In Covey's folder: pip install '.[detectors]'")
