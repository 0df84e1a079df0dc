"""Decode a set of images once, into the cache or into memory."""

import io
import json
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import IO

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_128

from covey.data.cache import Cache
from covey.data.images.catalogue import Catalogue
from covey.data.images.decoding import THUMBNAIL
from covey.data.images.patients import plain_id
from covey.data.images.rows import PixelRows, Store
from covey.data.patterns import Source
from covey.errors import CoveyError
from covey.experiment.image_settings import Images

MOST_UNCACHED = 4 << 30
"""Bytes of decoded images that may be held when there is no cache."""

_MODULES = ("decoding", "dicom", "levels", "medmnist", "patients", "store")
_CODE = tuple(f"data/images/{it}.py" for it in _MODULES)
_BLOCK = 1 << 22
_IN_USE = 2 * 24 * 3600  # seconds from a set's last reading, in which a run may train on it

Index = dict[str, np.ndarray]


@dataclass(frozen=True)
class Decodes:
    """The usable images of a catalogue, and by name why the others are not.

    Attributes:
        digests: The same for two images with the same pixels.
        patients: A digest of the id in each file's header, or "".
    """

    sources: list[Source]
    pixels: PixelRows
    thumbnails: np.ndarray
    digests: np.ndarray
    patients: list[str]
    faults: dict[str, str]


def decode_all(catalogue: Catalogue, settings: Images, cached: bool, threads: int) -> Decodes:
    """Decode every image, unless the cache has these same files at these settings."""
    found = _through_cache(catalogue, settings, threads) if cached else None
    index, store = found or _in_memory(catalogue, settings, threads)
    faults, patients = json.loads(index["texts"].tobytes())
    sources = [source for source in catalogue.sources if source.name not in faults]
    items = np.stack([np.zeros(len(sources), int), np.arange(len(sources)), index["digests"]], 1)
    pixels = PixelRows([store], items, settings.shape)
    return Decodes(sources, pixels, index["thumbnails"], index["digests"], patients, faults)


def _through_cache(
    catalogue: Catalogue, settings: Images, threads: int
) -> tuple[Index, Store] | None:
    cache = Cache(f"{settings.shape} {settings.window} {version('pillow')}", "images", _CODE)
    key = _key(catalogue.sources)
    with suppress(OSError):
        path = cache.file(key)
        index = cache.get(key)
        whole = index and path.exists() and _checksum(path) == index["checksum"].tobytes()
        if not (index and whole and _still_faulty(catalogue, index, settings, threads)):
            with cache.filling(key) as file:
                index = _write(catalogue, settings, threads, file)
            cache.put(key, index)
            cache.trim(spare=_IN_USE)
        path.touch()
        return index, path
    return None


def _still_faulty(catalogue: Catalogue, index: Index, settings: Images, threads: int) -> bool:
    """A fault can pass while the file stays the same: a drive comes back, or a decoder is added."""
    faults, _ = json.loads(index["texts"].tobytes())
    failed = [source for source in catalogue.sources if source.name in faults]
    return not failed or all(
        image == faults[source.name]
        for source, image in zip(failed, catalogue.read(failed, settings, threads), strict=True)
    )


def _in_memory(catalogue: Catalogue, settings: Images, threads: int) -> tuple[Index, Store]:
    if (size := len(catalogue.sources) * int(np.prod(settings.shape))) > MOST_UNCACHED:
        raise CoveyError(
            f"The images take {size / 2**30:.1f} GB at this images.size, so they need the cache. "
            "Leave data.cache on, and point COVEY_CACHE at a folder with that much room."
        )
    buffer = io.BytesIO()
    index = _write(catalogue, settings, threads, buffer)
    return index, np.frombuffer(buffer.getbuffer(), np.uint8).reshape(-1, *settings.shape)


def _write(catalogue: Catalogue, settings: Images, threads: int, file: IO[bytes]) -> Index:
    sources, whole = catalogue.sources, xxh3_128()
    thumbnails = np.empty((len(sources), THUMBNAIL, THUMBNAIL), np.uint8)
    digests, patients, faults = list[int](), [], {}
    for source, image in zip(sources, catalogue.read(sources, settings, threads), strict=True):
        if isinstance(image, str):
            faults[source.name] = image
            continue
        file.write(pixels := image.pixels.tobytes())
        whole.update(pixels)
        thumbnails[len(digests)] = image.thumbnail
        digests.append(xxh3_64(pixels + image.thumbnail.tobytes()).intdigest() >> 1)
        patient = plain_id(image.patient)
        patients.append(patient and xxh3_64_hexdigest(patient.encode(errors="replace")))
    return {
        "thumbnails": thumbnails[: len(digests)],
        "digests": np.array(digests, np.int64),
        "texts": np.frombuffer(json.dumps([faults, patients]).encode(), np.uint8),
        "checksum": np.frombuffer(whole.digest(), np.uint8),
    }


def _key(sources: list[Source]) -> str:
    """Any write to a file moves its change time, so the files need not be read to be known."""
    key = xxh3_128()
    for source in sources:
        key.update(ascii(source.name).encode())
        with suppress(OSError, ValueError):
            it = source.path.stat()
            key.update(f"{it.st_ino} {it.st_size} {it.st_mtime_ns} {it.st_ctime_ns}".encode())
    return key.hexdigest()


def _checksum(path: Path) -> bytes:
    whole = xxh3_128()
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            whole.update(block)
    return whole.digest()
