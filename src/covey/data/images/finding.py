"""Work out what `data.path` holds: folders of classes, a table of files, or MedMNIST arrays."""

import os
from pathlib import Path

from covey.data.findings import Findings
from covey.data.images import folders, medmnist
from covey.data.images.catalogue import LABEL, Catalogue, check_count
from covey.data.images.decoding import is_image
from covey.data.patterns import Pattern, Source, matching
from covey.data.tables.endings import TABLES
from covey.errors import CoveyError, listing
from covey.experiment.data_settings import Data
from covey.folders import walk
from covey.text import natural

_TABLE_SETTINGS = ("sheet", "rename", "encoding", "decimal")
_CHOICES = "Name a folder with a folder for each class, a table of files, or a MedMNIST .npz file."


def find(data: Data, findings: Findings) -> Catalogue:
    """List the images. Every other file is noted in `findings`."""
    assert data.path
    if not (path := data.path).exists():
        raise CoveyError(f"data.path: {path} does not exist. {_CHOICES}")
    if path.is_file() and data.pattern:
        raise CoveyError(f"data.pattern has no effect on the one file {path.name}. Remove it.")
    if path.is_file() and path.suffix.lower() != ".npz":
        if is_image(path):
            raise CoveyError(f"data.path: {path} is one image. {_CHOICES}")
        from covey.data.images.table import read_list

        return read_list(path, data, lambda: _list(path.parent, Findings())[0])

    images, others = (
        ([], [Source(path, path.name, {})]) if path.is_file() else _list(path, findings)
    )
    # Unzipping may have put a folder or two around everything.
    inmost = Path(os.path.commonpath({it.path.parent for it in images or others} or {path}))
    beside = [it for it in others if inmost.is_relative_to(it.path.parent)]
    tables = [it for it in beside if it.path.suffix.lower() in TABLES]
    if tables and not data.pattern:
        from covey.data.images.table import read_among

        if catalogue := read_among(tables, data, images, findings):
            return catalogue
    for key in _TABLE_SETTINGS:
        if getattr(data, key):
            raise CoveyError(f"data.{key} has no effect without a table of files. Remove it.")
    if data.pattern and images:
        return _by_pattern(images, path, Pattern(data.pattern), findings)
    arrays = [it for it in beside if it.path.suffix.lower() == ".npz"]
    if images and (not arrays or any(it.path.parent != arrays[0].path.parent for it in images)):
        return folders.read_tree(images, path, findings)
    if len(arrays) > 1:
        names = listing(it.name for it in arrays)
        raise CoveyError(f"data.path: {path} holds several data sets: {names}. Name one.")
    if not arrays:
        raise CoveyError(f"data.path: {path} holds no PNG, JPEG, TIFF or DICOM image. {_CHOICES}")
    findings.ignored.pop(arrays[0].name, None)
    findings.ignored |= {it.name: "it lies beside the arrays" for it in images}
    return medmnist.read_npz(arrays[0].path)


def _by_pattern(
    images: list[Source], folder: Path, pattern: Pattern, findings: Findings
) -> Catalogue:
    if LABEL not in pattern.fields:
        raise CoveyError("data.pattern needs a {label} field, which gives each image's class.")
    sources = matching((image.path for image in images), folder, pattern, findings)
    return Catalogue(sources, "The images' fields come from data.pattern.")


def _list(folder: Path, findings: Findings) -> tuple[list[Source], list[Source]]:
    """The images, and the other files that are not hidden."""
    images, others = [], []
    for name, path, hidden in walk(folder, strays=True, order=natural):
        if hidden:
            findings.ignored[name] = "it is hidden, or the system's own"
        elif is_image(path):
            images.append(Source(path, name, {}))
            check_count(len(images))
        else:
            findings.ignored[name] = "it is not an image"
            others.append(Source(path, name, {}))
    return images, others
