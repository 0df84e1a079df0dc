"""From one image file to one sample. A file's content says what it is, whatever its name."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from covey import limits
from covey.data.images.levels import as_bytes, check_pixels, too_many_pixels
from covey.errors import CoveyError, UnreadableError
from covey.experiment.image_settings import Images

THUMBNAIL = 32

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP")
_DICOM = (".dcm", ".dicom")
_ENDINGS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", *_DICOM)
_START = re.compile(
    rb"(?s)\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM....\0{4}|GIF8[79]a|RIFF....WEBP"
)
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


@dataclass(frozen=True)
class Decoded:
    """An image at the experiment's size.

    Attributes:
        pixels: uint8, as `[channels, height, width]`.
        thumbnail: In grey and of a fixed size, to find copies by.
        patient: The id within the file, if it has one.
    """

    pixels: np.ndarray
    thumbnail: np.ndarray
    patient: str = ""


def is_image(path: Path) -> bool:
    """Whether a file claims to be an image, by its name or its first bytes."""
    if path.name.lower().endswith(_ENDINGS):
        return True
    try:
        head = _head(path)
    except UnreadableError:
        return False
    return bool(_START.match(head)) or (head[128:] == b"DICM" and path.name != "DICOMDIR")


def decode(path: Path, settings: Images) -> Decoded:
    """Read a file. An `UnreadableError` gives a reason that never holds the file's name."""
    head = _head(path)
    bare = path.name.lower().endswith(_DICOM) and not _START.match(head)
    try:
        if bare or head[128:] == b"DICM":
            from covey.data.images.dicom import read_dicom

            picture, patient = read_dicom(path, settings)
            return fit(picture, settings, patient)
        with Image.open(path, formats=_FORMATS) as image:
            return fit(_upright(image, settings), settings)
    except (CoveyError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_many_pixels() from None
    except UnidentifiedImageError:
        raise UnreadableError("it is not a PNG, JPEG, TIFF or DICOM image") from None
    except Exception:  # the decoders' errors share no base, and may quote the file
        raise UnreadableError("it is damaged or cut short") from None


def fit(image: Image.Image, settings: Images, patient: str = "") -> Decoded:
    """Stretch an image in mode L or RGB to the experiment's size."""
    channels, height, width = settings.shape
    grey = image if image.mode == "L" else image.convert("L")
    sized = (grey if channels == 1 else image).resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.broadcast_to(np.atleast_3d(np.asarray(sized)).transpose(2, 0, 1), settings.shape)
    thumbnail = grey.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)
    return Decoded(np.ascontiguousarray(pixels), np.asarray(thumbnail), patient)


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise UnreadableError("there is no such file")
    try:
        with path.open("rb") as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(132)
    except OSError as error:
        raise UnreadableError(f"it cannot be opened ({error.strerror})") from None
    if size > limits.IMAGE_BYTES:
        raise UnreadableError(f"it is over {limits.size(limits.IMAGE_BYTES)}")
    if not size:
        raise UnreadableError("it is empty")
    return head


def _upright(image: Image.Image, settings: Images) -> Image.Image:
    """The image as a viewer shows it on black, in mode L or RGB."""
    check_pixels(*image.size)
    if image.format != "MPO" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:  # a smaller page is only a preview
            raise UnreadableError("it has several frames; save the one to use as a file of its own")
        image.seek(0)
    inverted = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    # A large JPEG decodes several times faster at a fraction of its size.
    enough = max(8 * THUMBNAIL, 2 * max(settings.shape))
    image.draft(None, (enough, enough))
    image.load()
    with suppress(
        Exception
    ):  # Pillow turns the image, then may fail to rewrite a camera's odd tags
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        return Image.fromarray(as_bytes(np.asarray(image), settings, inverted=inverted))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
