"""Choose and load a detector, and keep the objects that can block a link."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from xxhash import xxh3_128

from covey.detectors.base import Model
from covey.errors import CoveyError, suggestion
from covey.experiment.blockage_settings import Detector

EVERYTHING = "*"


def load(settings: Detector) -> Callable[[Image.Image], np.ndarray]:
    """A function from an RGB frame to `[objects, 4]` corners, as shares of the frame's size."""
    kind = "yolo" if settings.onnx else "hub" if settings.hub else "ssdlite"
    # By name, since two of the three import torch.
    model: Model = import_module(f"covey.detectors.{kind}").Model(settings)
    wanted = _wanted(settings, model.names)

    def detect(image: Image.Image) -> np.ndarray:
        found = model(image)
        kept = found.scores >= settings.confidence
        if wanted is not None:
            kept &= np.isin(found.classes, wanted)
        return (found.boxes[kept] / (image.size * 2)).clip(0, 1).astype(np.float32)

    return detect


def identity(settings: Detector) -> str:
    """Changes whenever the boxes may: with the settings, the model's files, or this code."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    if settings.onnx:
        files.append(settings.onnx)
    elif settings.hub and Path(settings.hub).is_dir():
        files += sorted(path for path in Path(settings.hub).iterdir() if path.is_file())
    digest = xxh3_128(settings.model_dump_json(exclude={"onnx"}).encode())
    for file in files:
        try:
            digest.update(file.read_bytes())
        except OSError as error:
            raise CoveyError(
                f"The detector's file {file} cannot be read: {error.strerror}."
            ) from None
    return digest.hexdigest()


def _wanted(settings: Detector, names: Mapping[int, str]) -> list[int] | None:
    if EVERYTHING in settings.objects:
        return None
    known = {number: name.casefold() for number, name in names.items()}
    wanted = []
    for name in map(str.casefold, settings.objects):
        found = [number for number, own in known.items() if name in (own, str(number))]
        if not found:
            raise CoveyError(
                f"detector.objects: this detector has no class {name!r}. "
                f"{suggestion(name, known.values())} Numbers work too, and '*' keeps every class."
            )
        wanted += found
    return wanted
