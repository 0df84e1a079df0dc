"""Bring grey values of any depth to 0-255. Each image is judged alone, as it is in prediction."""

import numpy as np

from covey import limits
from covey.errors import UnreadableError
from covey.experiment.image_settings import Images

Range = tuple[float, float]


def check_pixels(width: int, height: int) -> None:
    """Refuse an image by its header, before any memory goes to it."""
    if width * height > limits.IMAGE_PIXELS:
        raise too_many_pixels()


def too_many_pixels() -> UnreadableError:
    """The error for an image past the limit."""
    return UnreadableError(f"it has over {limits.IMAGE_PIXELS // 10**6} million pixels")


def as_bytes(
    values: np.ndarray, settings: Images, stated: Range | None = None, inverted: bool = False
) -> np.ndarray:
    """Grey values as uint8.

    Args:
        stated: The range that the file asks to be shown in.
        inverted: Whether the lowest value is white.
    """
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableError("it has pixels that are not numbers")
    if isinstance(settings.window, tuple):
        low, high = settings.window
    elif settings.window == "stretch":
        low, high = float(values.min()), float(values.max())
    else:
        low, high = stated or likely_range(values)
    scaled = (values.astype(np.float32) - low) * (255 / ((high - low) or 1))
    levels = scaled.clip(0, 255).round().astype(np.uint8)
    return 255 - levels if inverted else levels


def likely_range(values: np.ndarray) -> Range:
    """The range of the sensor. Files of 16 bits often hold 10, 12 or 14.

    >>> likely_range(np.array([7, 3001])), likely_range(np.array([-5, 40]))
    ((0, 4095), (-5.0, 40.0))
    """
    low, high = float(values.min()), float(values.max())
    if low < 0 or high > 65535:
        return low, high
    if values.dtype.kind == "f" and high <= 1:
        return 0, 1
    if high > 255:
        for factor in (257, 256):  # widened from 8 bits, however dark
            if not (values % np.int32(factor)).any():
                return 0, 255 * factor
    return 0, next(top for bits in range(8, 17, 2) if high <= (top := 2**bits - 1))
