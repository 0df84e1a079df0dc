"""A table with a row for each image. Importing this imports pandas."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from covey.data import splits
from covey.data.findings import Findings
from covey.data.images.catalogue import (
    LABEL,
    PATIENT,
    SITE,
    SPLIT,
    Catalogue,
    check_count,
    in_words,
)
from covey.data.patterns import Source, meanings
from covey.data.tables.endings import TEXT
from covey.data.tables.files import read_table
from covey.data.tables.sources import field_values
from covey.data.tables.table import Table
from covey.errors import CoveyError, DamagedTableError, MissingColumnError, listing
from covey.experiment.data_settings import Data
from covey.text import folded

_FILE = "file"
_HEADER_BYTES = 4096
_OTHER_NAMES = {
    _FILE: "filename filepath path image imagename imagepath imagefile imageid",
    LABEL: "class diagnosis finding category target",
    SITE: "siteid hospital hospitalid centre center clinic institution client",
    PATIENT: "patientid subject subjectid person personid pid mrn",
    SPLIT: "",
}

Images = Callable[[], list[Source]]


def read_list(path: Path, data: Data, images: Images) -> Catalogue:
    """The images that a table lists. `images` gives those of its folder, if they are needed."""
    return _catalogue({path: _open(path, data)}, data, images)


def read_among(
    files: list[Source], data: Data, images: list[Source], findings: Findings
) -> Catalogue | None:
    """The same, if a folder's own tables list images. `train.csv` and `test.csv` go together."""
    tables, in_folders = {}, len({it.path.parent for it in images}) > 1
    for file in files:
        try:
            tables[file.path] = _open(file.path, data)
        except MissingColumnError:
            continue
        except CoveyError as error:
            if not in_folders or _may_list(file.path, error):
                raise
            findings.ignored[file.name] = f"it is a table that cannot be read: {error}"
        else:
            del findings.ignored[file.name]
    if not tables:
        return None
    if len(tables) > 1 and any(splits.named(path.stem) is None for path in tables):
        names = listing(path.name for path in tables)
        raise CoveyError(f"data.path: several tables list images: {names}. Name one.")
    catalogue = _catalogue(tables, data, lambda: images)
    listed = {source.path for source in catalogue.sources}
    findings.ignored |= {it.name: "the table lacks it" for it in images if it.path not in listed}
    return catalogue


def _may_list(path: Path, error: CoveyError) -> bool:
    """Whether a faulty table shows any sign of listing images. If not, it is a stray file."""
    if path.suffix.lower() not in TEXT:
        return not isinstance(error, DamagedTableError)
    with suppress(OSError), path.open("rb") as file:
        top = file.read(_HEADER_BYTES).lower().replace(b"\0", b"")  # in any encoding
        return all(
            any(name.encode() in top for name in (key, *_OTHER_NAMES[key].split()))
            for key in (_FILE, LABEL)
        )
    return True


def _open(path: Path, data: Data) -> Table:
    """Other usual names stand in for `file` and `label` only where those are missing."""
    faults = []
    for keys in ((), (_FILE,), (LABEL,), (_FILE, LABEL)):
        others = {other: key for key in keys for other in _OTHER_NAMES[key].split()}
        settings = data.model_copy(update={"rename": others | (data.rename or {})})
        try:
            return read_table(path, path.name, settings, (_FILE, LABEL))
        except MissingColumnError as error:
            faults.append(error)
    raise faults[0]


def _catalogue(tables: dict[Path, Table], data: Data, images: Images) -> Catalogue:
    sources: dict[Path, Source] = {}
    spellings = cache(lambda: meanings(images()))
    for path, table in tables.items():
        check_count(len(sources) + len(table))
        values = _fields(table, data)
        if len(tables) > 1:
            values[SPLIT] = np.full(len(table), path.stem, object)
        written = field_values(table, [_FILE], {})[_FILE]
        for row, text in enumerate(written.tolist()):
            name = text.replace("\\", "/").removeprefix("./")
            file = path.parent / name
            if not _is_file(file):
                found = spellings().get(folded(name), [])
                if len(found) > 1:
                    why = f"which could be {listing((it.name for it in found), 3)}. Write its path."
                    raise table.fault(_FILE, written == text, why)
                file, name = (found[0].path, found[0].name) if found else (file, name)
            source = Source(file, name, {key: it[row] for key, it in values.items()})
            if sources.setdefault(file, source).fields != source.fields:
                why = "which an earlier row lists with other values. Keep one row for each image."
                raise table.fault(_FILE, np.arange(len(table)) == row, why)
    keys = list(dict.fromkeys(key for source in sources.values() for key in source.fields))
    for source in sources.values():
        source.fields.update({key: "" for key in keys if key not in source.fields})
    return Catalogue(list(sources.values()), f"A table gives each image's {in_words(keys)}.")


def _fields(table: Table, data: Data) -> dict[str, np.ndarray]:
    """The columns with a usual meaning, and those that the settings name."""
    values = field_values(table, [LABEL], {})
    for key in (SITE, PATIENT, SPLIT):
        if name := next(filter(table.has, [key, *_OTHER_NAMES[key].split()]), None):
            blanks = key == PATIENT
            values[key] = table.text(name) if blanks else field_values(table, [name], {})[name]
    if SPLIT in values:
        known = {text for text in set(values[SPLIT]) if splits.named(text) is not None}
        if (wrong := ~np.isin(values[SPLIT], list(known))).any():
            raise table.fault(SPLIT, wrong, "but must be train, val or test.")
    named = [key for key in [*(data.client or ()), *(data.only or ())] if key not in values]
    return values | field_values(table, named, {})


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a cell too long to be a name
        return False
