"""MedMNIST's `.npz` files (Yang et al., MedMNIST v2): `train_images`, `train_labels` and so on."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from covey import limits
from covey.data.archives import check_archive
from covey.data.images.catalogue import LABEL, SPLIT, Catalogue, check_count
from covey.data.images.decoding import Decoded, fit
from covey.data.images.levels import as_bytes, likely_range
from covey.data.patterns import Source
from covey.errors import CoveyError, listing
from covey.experiment.image_settings import Images

_SPLITS = ("train", "val", "test")


def read_npz(path: Path) -> Catalogue:
    """A source for each row of each split."""
    sources: list[Source] = []
    with _opened(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        check_archive(archive, path, limits.NPZ_BYTES)
        present = [split for split in _SPLITS if f"{split}_images" in names]
        if not present or any(f"{split}_labels" not in names for split in present):
            raise CoveyError(
                f"{path} needs train_images and train_labels, and so for val and test; it has "
                f"{listing(names) or 'no arrays'}. For arrays x and y, set data.format to 'npz'."
            )
        for split in present:
            with archive.open(f"{split}_images.npy") as file:
                shape = _header(file)[0]
            if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
                raise CoveyError(
                    f"{path}: {split}_images has the shape {shape}. It must be [images, height, "
                    "width], or with 3 colours last. Volumes are not read."
                )
            if shape[1] * shape[2] > limits.IMAGE_PIXELS:
                raise CoveyError(f"{path}: its images have over {limits.IMAGE_PIXELS:,} pixels.")
            check_count(len(sources) + shape[0])
            for row, label in enumerate(_labels(archive, split, shape[0], path)):
                sources.append(Source(path, f"{split}_images[{row}]", {LABEL: label, SPLIT: split}))
    return Catalogue(sources, "MedMNIST arrays give each image's class and split.", _read_rows)


def _labels(archive: zipfile.ZipFile, split: str, count: int, path: Path) -> list[str]:
    with archive.open(f"{split}_labels.npy") as file:
        labels = np.lib.format.read_array(file)
    if labels.shape not in ((count,), (count, 1)):
        raise CoveyError(
            f"{path}: {split}_labels has the shape {labels.shape}, but {count:,} images need one "
            "class each. Several labels for one image are not read."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise CoveyError(f"{path}: {split}_labels must hold whole numbers or text.")
    plain = labels if labels.dtype.kind in "SU" else labels.astype(np.int64)
    return list(plain.ravel().astype(str).tolist())


def _read_rows(sources: list[Source], settings: Images, threads: int) -> Iterator[Decoded | str]:
    wanted = {source.name for source in sources}
    with _opened(sources[0].path) as archive:
        for split in dict.fromkeys(source.fields[SPLIT] for source in sources):
            with archive.open(f"{split}_images.npy") as file:
                for row, pixels in enumerate(_rows(file, settings)):
                    if f"{split}_images[{row}]" in wanted:
                        flat = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
                        yield fit(Image.fromarray(flat), settings)


def _rows(file: IO[bytes], settings: Images) -> Iterator[np.ndarray]:
    """Each image as uint8. The published files, which run to many gigabytes, are streamed."""
    shape, by_column, kind = _header(file)
    if kind == np.uint8 and not by_column:
        for _ in range(shape[0]):
            yield np.frombuffer(file.read(int(np.prod(shape[1:]))), kind).reshape(shape[1:])
    elif shape[0]:
        file.seek(0)
        whole = np.lib.format.read_array(file)
        span = likely_range(whole)
        yield from (as_bytes(pixels, settings, span) for pixels in whole)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except Exception as error:  # the errors of zipfile and of the header's parser share no base
        if type(error) is CoveyError:
            raise
        raise CoveyError(f"{path} cannot be read as MedMNIST arrays: {error}.") from None
