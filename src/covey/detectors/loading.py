"""Choose and load a detector, and keep the objects that can block a link."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from xxhash import xxh3_128

from covey.detectors.base import Model, read_file, unloadable
from covey.errors import CoveyError, missing_extra, suggestion
from covey.experiment.blockage_settings import Detector

EVERYTHING = "*"

_COCO_SPELLINGS = {"motorbike": "motorcycle", "aeroplane": "airplane"}  # as RT-DETR has them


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
    """Changes whenever the boxes may: with the settings, or with the model."""
    digest = xxh3_128(settings.model_dump_json(exclude={"onnx"}).encode())
    if settings.onnx:
        digest.update(read_file(settings.onnx))
    elif settings.hub and Path(settings.hub).is_dir():
        for path in sorted(filter(Path.is_file, Path(settings.hub).iterdir())):
            digest.update(read_file(path))
    elif settings.hub:
        digest.update(_revision(settings.hub).encode())
    return digest.hexdigest()


def _revision(name: str) -> str:
    """The commit that a name on the hub stands for now; or offline, when it was last fetched."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise missing_extra("detector.hub needs transformers", "detectors") from None
    try:
        return Path(hf_hub_download(name, "config.json")).parent.name
    except Exception as error:  # the hub's errors share no narrower base
        raise unloadable(name, error) from None


def _wanted(settings: Detector, names: Mapping[int, str]) -> list[int] | None:
    if EVERYTHING in settings.objects:
        return None
    known = {number: name.casefold() for number, name in names.items()}
    wanted = []
    for name in map(str.casefold, settings.objects):
        found = [
            number
            for number, own in known.items()
            if name in (own, _COCO_SPELLINGS.get(own), str(number))
        ]
        if not found:
            raise CoveyError(
                f"detector.objects: this detector has no class {name!r}. "
                f"{suggestion(name, known.values())} Numbers work too, and '*' keeps every class."
            )
        wanted += found
    return wanted
