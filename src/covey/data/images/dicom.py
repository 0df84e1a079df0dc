"""A DICOM file as a viewer shows it. Importing this imports pydicom."""

import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from covey import limits
from covey.data.images.levels import Range, as_bytes, check_pixels
from covey.errors import UnreadableError, missing_extra
from covey.experiment.image_settings import Images

try:
    import pydicom
    from pydicom import filereader
    from pydicom.pixels import processing
except ImportError:
    raise missing_extra("DICOM files need pydicom", "dicom") from None


def read_dicom(path: Path, settings: Images) -> tuple[Image.Image, str]:
    """The picture, in 8 bits, and its patient's id."""
    content = io.BytesIO(path.read_bytes())  # a file would be given all the room that a tag claims
    _check_deflated(content)
    file = pydicom.dcmread(content, force=True)
    if "Rows" not in file:
        raise UnreadableError("it is not a DICOM image")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise UnreadableError("it has several frames; save the one to use as a file of its own")
    check_pixels(file.Columns, file.Rows)
    if "TransferSyntaxUID" not in file.file_meta:  # the standard's default, in bare old files
        file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    try:
        stored = file.pixel_array
    except RuntimeError:  # no installed decoder could
        raise UnreadableError(
            "it is damaged, or its compression needs a decoder; pip install 'pylibjpeg[libjpeg]'"
        ) from None
    return Image.fromarray(_shown(file, stored, settings)), str(file.get("PatientID") or "")


def _check_deflated(content: io.BytesIO) -> None:
    """pydicom inflates such a file whole, however large it gets."""
    filereader.read_preamble(content, force=True)
    meta = filereader.read_dataset(content, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (block := content.read(1 << 12)):
            if (size := size + len(inflater.decompress(block))) > limits.IMAGE_BYTES:
                raise UnreadableError(f"it unpacks to over {limits.size(limits.IMAGE_BYTES)}")
    content.seek(0)


def _shown(file: Any, stored: np.ndarray, settings: Images) -> np.ndarray:
    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = processing.apply_color_lut(stored, file)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if stored.ndim == 3:
        return (stored >> max(file.BitsStored - 8, 0)).astype(np.uint8)
    slope, intercept = file.get("RescaleSlope"), file.get("RescaleIntercept")
    if "RescaleSlope" in file or "RescaleIntercept" in file:  # pydicom needs both, and filled
        file.RescaleSlope, file.RescaleIntercept = slope or 1, intercept or 0
    values, stated = processing.apply_modality_lut(stored, file), _window(file)
    if not stated and file.get("VOILUTSequence") and settings.window == "auto":
        values = processing.apply_voi(values.astype(np.int32), file)
        stated = 0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif not stated and stored.dtype.kind == "u" and np.array_equal(values, stored):
        stated = (0, 2**file.BitsStored - 1) if file.BitsStored < 16 else None
    # Radiographs often say both, and mean one inversion.
    inverted = kind == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    return as_bytes(values, settings, stated, inverted)


def _window(file: Any) -> Range | None:
    """The first of the file's windows, by the linear rule of DICOM PS3.3, C.11.2.1.2."""
    centre, width = file.get("WindowCenter"), file.get("WindowWidth")
    if centre is None or width is None:
        return None
    centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
    if width <= 0:
        return None
    return centre - width / 2, centre + width / 2 - (width > 1)
