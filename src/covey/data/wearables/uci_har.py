"""The original UCI HAR (Anguita et al., 2013): a file for each axis, and a row for each window."""

from pathlib import Path

import numpy as np

from covey.data.content import read_content
from covey.data.findings import Findings
from covey.data.patterns import Source
from covey.data.recording import Recording
from covey.data.wearables import Fields, siblings, text
from covey.data.wearables.fusion import end_to_end
from covey.data.wearables.hapt import BASIC, RATE
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal
from covey.folders import locate

PARTS = ("person",)
_AXES = siblings.axes(["total_acc", "body_gyro"])
_PATTERN = "{split}/Inertial Signals/{sensor}_{split}.txt"
_LENGTH, _HALF = 128, 64


def fields(data: Data) -> list[str]:
    """The split is the data set's own."""
    return ["split", "person"]


def channels(data: Data) -> list[str]:
    """The same as HAPT's, so that one model serves both."""
    return siblings.axes(["acc", "gyro"])


def sources(folder: Path, data: Data, findings: Findings) -> list[Source]:
    """One for each person in each split."""
    found = siblings.find_data_set(folder, _PATTERN, data, findings)
    each = []
    for source in siblings.one_each(found, _AXES, findings):
        try:
            people = text.read_rows(label_files(source.path)[0], data, 1)
        except UnreadableError as error:
            raise CoveyError(f"{source.name} cannot be used: {error}.") from None
        each += [
            Source(source.path, f"{source.name}#{it:g}", source.fields | {"person": f"{it:g}"})
            for it in np.unique(people).tolist()
        ]
    findings.files, findings.ignored = len(each), {}  # the rest is worked out from these files
    return each


def files(path: Path, data: Data) -> list[Path]:
    """The six axes of one split."""
    return siblings.siblings(path, "{sensor}_*.txt", _AXES)


def label_files(path: Path) -> list[Path]:
    """Each row's person and its activity, in the folder above."""
    folder = path.absolute().parents[1]
    tables = [locate(folder, f"{it}_{folder.name}.txt") for it in ("subject", "y")]
    for table in tables:
        if not table.is_file():
            raise UnreadableError(f"{table.name} is missing from the folder above it")
    return tables


def read(files: list[Path], data: Data, signal: Signal, fields: Fields | None) -> Recording:
    """Join rows again where they overlap, so that a split in time can keep those together."""
    tables = {it.name: text.Numbers(read_content(it), it.name, data) for it in files}
    columns = label_files(files[0]) if fields else []
    known = {it.name: text.read_rows(it, data, 1)[:, 0] for it in columns}
    counts = {k: len(it) for k, it in tables.items()} | {k: len(it) for k, it in known.items()}
    if len(set(counts.values())) > 1:
        few, many = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        raise UnreadableError(f"{many} has {counts[many]} rows but {few} has {counts[few]}")
    rows = np.arange(counts[files[0].name])
    labels = np.full(len(rows), "")
    if fields:
        (_, people), (name, activities) = known.items()
        rows = np.flatnonzero(people == float(fields["person"]))
        labels = text.named(activities[rows], BASIC, name)
    axes = [table.rows(_LENGTH, chosen=rows) for table in tables.values()]
    if not np.isfinite(windows := np.stack(axes, axis=2).astype(np.float32)).all():
        raise UnreadableError("it has missing or infinite readings")
    follows = (windows[1:, :_HALF] == windows[:-1, _HALF:]).all(axis=(1, 2))
    firsts = np.flatnonzero(~(follows & (labels[1:] == labels[:-1]))) + 1
    parts = []
    for run, label in zip(np.split(windows, firsts), labels[[0, *firsts]], strict=True):
        values = np.concatenate([run[0, :_HALF], *run[:, _HALF:]])
        own = np.full(len(values), label) if fields else None
        parts.append(Recording(np.arange(len(values)) / RATE, values, labels=own))
    return end_to_end(parts, 1 / RATE)
