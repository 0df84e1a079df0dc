"""What every detector gives, and how one fails to load."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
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


def read_file(path: Path) -> bytes:
    """One of a detector's own files."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise CoveyError(f"The detector's file {path} cannot be read: {error.strerror}.") from None


def unloadable(name: str | None, error: Exception) -> CoveyError:
    """The error for a Hugging Face name or folder that gives no detector."""
    reason = " ".join(str(error).split())[:300]
    return CoveyError(f"detector.hub: {name!r} cannot be loaded as an object detector. {reason}")
