"""The settings for augmentation."""

from typing import Annotated

from pydantic import Field

from covey.experiment.section import Section
from covey.experiment.values import NonNegative, Share

FOR_IMAGES = ("flip", "shift", "zoom", "stretch", "contrast", "brightness")


class Augmentation(Section):
    """Random changes to training samples. A number is the most by which a sample changes."""

    flip: bool = False
    """Mirror half of the images, left to right."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Move an image by up to this share of each side, in whole pixels. The edge is repeated."""
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Degrees. An image turns in its plane. A series of `[channels, time]` turns about a random
    axis, and its channels must be x, y and z in turn."""
    zoom: Share = 0.0
    """Enlarge or shrink an image by a factor of up to 1 + this."""
    stretch: Share = 0.0
    """Change an image's width against its height by a factor of up to 1 + this, keeping the
    area."""
    contrast: Share = 0.0
    """Change the spread about an image's mean by up to this share."""
    brightness: Share = 0.0
    """Add or take away up to so many of an image's own deviations."""
    gain: Share = 0.0
    """Multiply each channel's readings by 1 ± up to this."""
    noise: NonNegative = 0.0
    """Add Gaussian noise of this deviation, after `[scaling]`."""
