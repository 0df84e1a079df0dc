"""Tell from a tree of folders which level is the split, the site, the class and the patient."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from covey.data import splits
from covey.data.findings import Findings
from covey.data.images.catalogue import LABEL, PATIENT, SITE, SPLIT, Catalogue, in_words
from covey.data.images.names import are_sites, has_class, is_plain, may_be_people, spelling
from covey.data.images.patients import is_patient
from covey.data.patterns import Source
from covey.data.samples import TRAIN
from covey.errors import CoveyError

_MASKS = {"masks", "mask"}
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
    for step in (_unwrap, _take_splits, _take_second_trees, _take_sites, _take_classes):
        for folder in tree.values():
            if not folder.names:
                folder.fault = folder.fault or _NO_CLASS
        if not (usable := [folder for folder in tree.values() if not folder.fault]):
            raise CoveyError(
                f"data.path: the images in {root} are not in folders by class. Name the folder "
                "above, or a table with the columns file and label, or set data.pattern."
            )
        step(usable)
    if len(labels := {it.fields[LABEL] for it in usable}) > 1 and all(map(is_patient, labels)):
        raise CoveyError(
            f"data.path: the folders in {root} are named like patients, so nothing gives the "
            "classes. Add a table with the columns file, label and patient, or set data.pattern."
        )
    for key in (SITE, LABEL):
        _respell(usable, key)
    keys = list(dict.fromkeys(key for folder in usable for key in folder.fields))
    fields = {path: {key: it.fields.get(key, "") for key in keys} for path, it in tree.items()}
    sources = []
    for image in images:
        path = image.name.rpartition("/")[0]
        if fault := tree[path].fault:
            findings.ignored[image.name] = fault
        else:
            sources.append(replace(image, fields=fields[path]))
    layout = f"The folders give each image's {in_words(keys)}."
    if any(it.names and PATIENT not in it.fields for it in usable):
        layout += " The folders within a class's folder all count as that class."
    guessed = any(PATIENT in it.fields and not is_patient(it.fields[PATIENT]) for it in usable)
    return Catalogue(sources, layout, guessed=guessed)


def _drop_masks(tree: dict[str, _Folder]) -> None:
    """`masks` beside `images` holds outlines to segment by, and is no class."""
    places = {path: path.lower().rpartition("/") for path in tree}
    with_images = {parent for parent, _, name in places.values() if is_plain(name)}
    for path, (parent, _, name) in places.items():
        if name in _MASKS and parent in with_images:
            tree[path].fault = "it is a mask"


def _unwrap(folders: list[_Folder]) -> None:
    """Pass over `images` and the like, and a folder around everything, as unzipping leaves."""
    for folder in folders:
        folder.names = [name for name in folder.names if not is_plain(name)]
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
        if len(marked) == len(folders):
            break
        if not depth and TRAIN not in kinds:  # what is beside `test` is then the training data
            continue
        if len(kinds) > 1 or (nested and _most(marked, folders)):
            break
        if not depth and _shares_classes(nested, folders):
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
            _set_site(folder, "/".join(folder.names[:depth]))
            del folder.names[:depth]
    if not depth:
        _unwrap_each_split(marked)


def _shares_classes(some: list[_Folder], folders: list[_Folder]) -> bool:
    """Whether the folders within one folder are also found beside it, or in its neighbours."""
    tops = {it.names[0] for it in some}
    others = {spelling(name) for it in folders if it.names[0] not in tops for name in it.names[:2]}
    return len({spelling(it.names[1]) for it in some} & others) > 1


def _unwrap_each_split(folders: list[_Folder]) -> None:
    """Unzipping `train.zip` into `train` gives `train/train`."""
    for folder in folders:
        side = splits.named(folder.fields[SPLIT])
        if len(folder.names) > 1 and splits.named(folder.names[0]) == side:
            del folder.names[0]


def _take_second_trees(folders: list[_Folder]) -> None:
    """Beside the classes, a folder that holds them again is the test set, or else a copy."""
    tops = {spelling(it.names[0]) for it in folders}
    again = defaultdict(set)
    for folder in folders:
        if len(folder.names) > 1 and (inner := spelling(folder.names[1])) in tops:
            again[folder.names[0]].add(inner)
    for folder in folders:
        top = folder.names[0]
        if again[top] and splits.named(top) not in (None, TRAIN):
            folder.fields[SPLIT] = folder.names.pop(0)
        elif len(again[top]) > 1 and not folder.fields:
            folder.fault = "it is in a folder that holds the classes a second time"


def _take_sites(folders: list[_Folder]) -> None:
    deep = [it for it in folders if len(it.names) > 1]
    if not _most(deep, folders) or SITE in folders[0].fields:
        return
    key = _outer_level({(it.names[0], it.names[1]) for it in deep})
    for folder in folders:
        if key == SITE:
            _set_site(folder, folder.names.pop(0))
        elif key == PATIENT:
            folder.fields[PATIENT] = folder.names.pop(0)


def _outer_level(pairs: set[tuple[str, str]]) -> str:
    """The outer of two levels is a site or a patient if it is so named, or if the inner repeats."""
    outer, inner = ({pair[level] for pair in pairs} for level in (0, 1))
    homes = Counter(name for _, name in {(spelling(a), spelling(b)) for a, b in pairs})
    repeated = sum(count for count in homes.values() if count > 1)
    if all(map(is_patient, outer)):
        return PATIENT
    if are_sites(outer):
        return SITE
    if not repeated or all(map(is_patient, inner)) or are_sites(inner):
        return LABEL
    if has_class(outer) and not has_class(inner):
        return LABEL
    if len(outer) > max(_MOST_SITES, len(inner)):
        return PATIENT
    # A wrong guess here would train on patients as classes, and print their names in the report.
    numbered = all(any(map(str.isdigit, name)) for name in inner)
    like_ids = len(inner) >= _MANY * len(outer) and 2 * repeated < len(pairs)
    like_ids |= numbered and (len(inner) >= _MANY or all(map(str.isdigit, inner)))
    if like_ids and not has_class(inner):
        raise CoveyError(
            "data.path: the inner folders could be classes or patients. Set data.pattern to "
            '"{site}/{label}/*" or "{label}/{patient}/*", with {split}/ where the data has one.'
        )
    # As sites, people would be on both sides of the split, with their names in the report.
    if may_be_people([name for name in outer if splits.named(name) is None]):
        raise CoveyError(
            "data.path: the outer folders could be sites or patients. Set data.pattern to "
            '"{site}/{label}/*" or "{patient}/{label}/*", with {split}/ where the data has one.'
        )
    return SITE


def _set_site(folder: _Folder, name: str) -> None:
    """`test` beside the sites is a test set for them all, which a client of that name holds."""
    folder.fields[SITE] = name
    if splits.named(name) is not None:
        folder.fields.setdefault(SPLIT, name)


def _take_classes(folders: list[_Folder]) -> None:
    if all(len(it.names) > 1 and is_patient(it.names[0]) for it in folders):
        for folder in folders:
            folder.fields[PATIENT] = folder.names.pop(0)
    for folder in folders:
        folder.fields[LABEL] = folder.names.pop(0)
    if SITE not in folders[0].fields and are_sites("".join(it.names[:1]) for it in folders):
        for folder in folders:
            folder.fields[SITE] = folder.names.pop(0)
    deep = [it for it in folders if it.names]
    inner = {(it.fields[LABEL], it.names[0]) for it in deep}
    many = len(inner) >= _MANY * len({label for label, _ in inner})
    for folder in deep:
        if patient := next(filter(is_patient, folder.names), folder.names[0] if many else ""):
            folder.fields.setdefault(PATIENT, patient)


def _respell(folders: list[_Folder], key: str) -> None:
    """`train/Normal` and `test/NORMAL` are one class. Side by side, only the user can know."""
    alike = defaultdict(list)
    for folder in folders:
        if key in folder.fields:
            alike[spelling(folder.fields[key])].append(folder)
    for own in alike.values():
        places, images = defaultdict(set), Counter[str]()
        for folder in own:
            place = folder.fields.get(SPLIT), key == LABEL and folder.fields.get(SITE)
            places[place].add(folder.fields[key])
            images[folder.fields[key]] += folder.images
        if all(len(names) == 1 for names in places.values()):
            usual = images.most_common(1)[0][0]
            for folder in own:
                folder.fields[key] = usual


def _most(some: list[_Folder], folders: list[_Folder]) -> bool:
    return 2 * sum(it.images for it in some) > sum(it.images for it in folders)
