"""Tell from a tree of folders which level is the split, the site, the class and the patient."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from covey.data import splits
from covey.data.images.catalogue import LABEL, PATIENT, SITE, SPLIT, Catalogue, in_words
from covey.data.images.patients import is_patient
from covey.data.patterns import Source
from covey.data.samples import Findings
from covey.errors import CoveyError

_PLAIN = {"images", "image", "imgs", "img", "data", "dicom", "png", "jpg", "jpeg", "tiff"}
_MASKS = {"masks", "mask"}
_SITE = re.compile(r"(?i)(?<![a-z])(site|hospital|clinic|cent(er|re)|client|device|institut)")
_NO_CLASS = "it is not in a class's folder"
_MANY = 5  # folders in each class, from which they are patients and not kinds
_MOST_SITES = 50  # folders that hold the same classes, past which they are patients


@dataclass
class _Folder:
    """A folder with images in it, and the names on its path that have no meaning yet."""

    names: list[str]
    images: int
    fields: dict[str, str]
    fault: str = ""


def read_tree(images: list[Source], root: Path, findings: Findings) -> Catalogue:
    """Give each image the fields that its folders stand for."""
    counts = Counter(image.name.rpartition("/")[0] for image in images)
    tree = {path: _Folder(path.split("/") if path else [], n, {}) for path, n in counts.items()}
    _drop_masks(tree)
    for step in (_unwrap, _take_splits, _take_sites, _take_classes):
        for folder in tree.values():
            if not folder.names:
                folder.fault = folder.fault or _NO_CLASS
        if not (usable := [folder for folder in tree.values() if not folder.fault]):
            raise CoveyError(
                f"data.path: the images in {root} are not in folders by class. Name the folder "
                "above, or a table with the columns file and label, or set data.pattern."
            )
        step(usable)
    keys = list(dict.fromkeys(key for folder in usable for key in folder.fields))
    fields = {path: {key: it.fields.get(key, "") for key in keys} for path, it in tree.items()}
    sources = []
    for image in images:
        path = image.name.rpartition("/")[0]
        if fault := tree[path].fault:
            findings.ignored[image.name] = fault
        else:
            sources.append(replace(image, fields=fields[path]))
    return Catalogue(sources, f"The folders give each image's {in_words(keys)}.")


def _drop_masks(tree: dict[str, _Folder]) -> None:
    """`masks` beside `images` holds outlines to segment by, and is no class."""
    places = {path: path.lower().rpartition("/") for path in tree}
    with_images = {parent for parent, _, name in places.values() if name in _PLAIN}
    for path, (parent, _, name) in places.items():
        if name in _MASKS and parent in with_images:
            tree[path].fault = "it is a mask"


def _unwrap(folders: list[_Folder]) -> None:
    """Pass over `images` and the like, and a folder around everything, as unzipping leaves."""
    for folder in folders:
        folder.names = [name for name in folder.names if name.lower() not in _PLAIN]
    while len({it.names[0] for it in folders if it.names}) == 1:
        inner = [it.names[1] for it in folders if len(it.names) > 1]
        outer = next(it.names[0] for it in folders if it.names)
        if not inner or splits.named(outer) is not None:
            return
        if all(map(is_patient, inner)) and all(len(it.names) < 3 for it in folders):
            return  # one class, with a folder for each patient
        for folder in folders:
            del folder.names[:1]


def _take_splits(folders: list[_Folder]) -> None:
    for depth in range(max(len(it.names) for it in folders)):
        marked = [
            it
            for it in folders
            if len(it.names) > depth and splits.named(it.names[depth]) is not None
        ]
        # One folder `train` among others, with only images in it, is a class.
        nested = [it for it in marked if len(it.names) > 1]
        kinds = {splits.named(it.names[depth]) for it in nested}
        if len(kinds) > 1 or (nested and _most(marked, folders)) or len(marked) == len(folders):
            break
    else:
        return
    between = depth > 0 and any(len(it.names) > depth + 1 for it in marked)
    for folder in marked:
        folder.fields[SPLIT] = folder.names.pop(depth)
    for folder in folders:
        if not depth and SPLIT not in folder.fields:
            folder.fault = "it is outside the train, val and test folders"
        elif between:
            folder.fields[SITE] = "/".join(folder.names[:depth])
            del folder.names[:depth]
    if not depth:
        _unwrap_each_split(marked)


def _unwrap_each_split(folders: list[_Folder]) -> None:
    """Unzipping `train.zip` into `train` gives `train/train`."""
    for folder in folders:
        if len(folder.names) > 1 and folder.names[0] == folder.fields[SPLIT]:
            del folder.names[0]


def _take_sites(folders: list[_Folder]) -> None:
    """The outer of two levels is a site or a patient if it is so named, or if the inner repeats."""
    deep = [it for it in folders if len(it.names) > 1]
    if not _most(deep, folders) or SITE in folders[0].fields:
        return
    outer, inner = ({it.names[level] for it in deep} for level in (0, 1))
    repeats = len(inner) < len({tuple(it.names[:2]) for it in deep})
    if all(map(is_patient, outer)):
        key = PATIENT
    elif _are_sites(outer):
        key = SITE
    elif not repeats or all(map(is_patient, inner)) or _are_sites(inner):
        return
    elif len(outer) > max(_MOST_SITES, len(inner)):
        key = PATIENT
    elif all(map(str.isdigit, inner)):
        raise CoveyError(
            "data.path: the numbered folders could be classes or patients. Set data.pattern to "
            '"{site}/{label}/*" or "{label}/{patient}/*", with {split}/ where the data has one.'
        )
    else:
        key = SITE
    for folder in folders:
        folder.fields[key] = folder.names.pop(0)


def _take_classes(folders: list[_Folder]) -> None:
    if all(len(it.names) > 1 and is_patient(it.names[0]) for it in folders):
        for folder in folders:
            folder.fields[PATIENT] = folder.names.pop(0)
    for folder in folders:
        folder.fields[LABEL] = folder.names.pop(0)
    if SITE not in folders[0].fields and _are_sites({"".join(it.names[:1]) for it in folders}):
        for folder in folders:
            folder.fields[SITE] = folder.names.pop(0)
    deep = [it for it in folders if it.names]
    inner = {(it.fields[LABEL], it.names[0]) for it in deep}
    many = len(inner) >= _MANY * len({label for label, _ in inner})
    for folder in deep:
        if many or is_patient(folder.names[0]):
            folder.fields.setdefault(PATIENT, folder.names[0])


def _are_sites(names: set[str]) -> bool:
    return all(map(_SITE.search, names))


def _most(some: list[_Folder], folders: list[_Folder]) -> bool:
    return 2 * sum(it.images for it in some) > sum(it.images for it in folders)
