"""The settings for augmentation."""

from typing import Annotated

from pydantic import Field

from covey.experiment.section import Section
from covey.experiment.values import NonNegative, Share

FOR_IMAGES = ("flip", "shift", "zoom", "stretch", "contrast", "brightness")


class Augmentation(Section):
    """Random changes to training samples. A number is the most by which a sample changes."""

    flip: bool = False
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """A share of the image's side."""
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Degrees."""
    zoom: Share = 0.0
    stretch: Share = 0.0
    contrast: Share = 0.0
    brightness: Share = 0.0
    """In deviations of the image's own pixels."""
    gain: Share = 0.0
    noise: NonNegative = 0.0
    """A deviation, in the units of the scaled samples."""
