"""From image files to boxes or small pictures. This runs on the client, and only there."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image, ImageOps
from xxhash import xxh3_128_hexdigest

from covey.data.blockage.boxes import slots
from covey.data.cache import Cache
from covey.data.content import read_content
from covey.data.images.levels import check_pixels
from covey.detectors import loading
from covey.errors import UnreadableError
from covey.experiment.blockage_settings import Blockage, Detector
from covey.experiment.schema import Experiment

_CODE = ("data/blockage/frames.py", "detectors/*.py")


class Camera:
    """Reads frames under one experiment's settings.

    Attributes:
        seconds: What the detector took on each frame, whether now or when it was cached.
    """

    def __init__(self, settings: Blockage, detector: Detector | None, cache: bool) -> None:
        self._settings, self._detector = settings, detector
        self.cache = None
        if detector and cache:
            self.cache = Cache(f"detections {loading.identity(detector)}", code=_CODE)
        self.seconds: list[float] = []

    def __call__(self, path: Path) -> np.ndarray:
        """`[max_boxes, 4]` corners, or `[3, pixels, pixels]` bytes; or `UnreadableError`."""
        content = read_content(path)
        if not self._detector:
            small = _open(content).resize((self._settings.pixels,) * 2, Image.Resampling.BOX)
            return np.asarray(small).transpose(2, 0, 1)
        digest = xxh3_128_hexdigest(content)
        stored = self.cache.get(digest) if self.cache else None
        if stored is None:
            image, detect = _open(content), self._detect
            began = perf_counter()
            stored = {"boxes": detect(image), "seconds": np.array([perf_counter() - began])}
            if self.cache:
                self.cache.put(digest, stored)
        self.seconds.append(float(stored["seconds"][0]))
        return slots(stored["boxes"], self._settings)

    @cached_property
    def _detect(self) -> Callable[[Image.Image], np.ndarray]:
        """Loaded at the first frame that is not in the cache."""
        assert self._detector
        return loading.load(self._detector)


@contextmanager
def camera_of(experiment: Experiment) -> Iterator[Camera | None]:
    """The experiment's camera, if it reads images. Its cache is trimmed afterwards."""
    if experiment.data.format != "frames" or not experiment.blockage:
        yield None
        return
    camera = Camera(experiment.blockage, experiment.detector, experiment.data.cache)
    yield camera
    if camera.cache:
        camera.cache.trim()


def _open(content: bytes) -> Image.Image:
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF")) as it:
            check_pixels(*it.size)
            if it.mode.startswith(("I", "F")):  # Pillow would clip these at 255
                raise UnreadableError("it has more than 8 bits a channel; save it with 8")
            return ImageOps.exif_transpose(it).convert("RGB")
    except (UnreadableError, MemoryError):
        raise
    except Exception:  # the decoders' errors share no base
        raise UnreadableError("it is damaged, or is no JPEG, PNG, BMP, WebP or TIFF") from None
