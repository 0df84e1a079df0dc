"""UCI HAPT (Reyes-Ortiz et al., 2015): a file for each sensor and session, and `labels.txt`."""

from pathlib import Path

import numpy as np

from covey.data.findings import Findings
from covey.data.patterns import Source
from covey.data.recording import Recording
from covey.data.wearables import Fields, siblings
from covey.data.wearables.fusion import fuse
from covey.data.wearables.streams import stream
from covey.data.wearables.text import named, read_rows
from covey.errors import UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal
from covey.folders import locate

PARTS = ()
RATE = 50
BASIC = ("WALKING", "WALKING_UPSTAIRS", "WALKING_DOWNSTAIRS", "SITTING", "STANDING", "LAYING")
_TRANSITIONS = (
    "STAND_TO_SIT",
    "SIT_TO_STAND",
    "SIT_TO_LIE",
    "LIE_TO_SIT",
    "STAND_TO_LIE",
    "LIE_TO_STAND",
)
_SENSORS = ("acc", "gyro")
_PATTERN = "{sensor}_exp{session}_user{person}.txt"
_LABELS = "labels.txt"


def fields(data: Data) -> list[str]:
    """The data set calls a session an experiment."""
    return ["session", "person"]


def channels(data: Data) -> list[str]:
    """Three axes of each sensor."""
    return siblings.axes(_sensors(data))


def sources(folder: Path, data: Data, findings: Findings) -> list[Source]:
    """One for each session."""
    found = siblings.find_data_set(folder, _PATTERN, data, findings)
    findings.ignored = {
        k: v for k, v in findings.ignored.items() if Path(k).name.lower() != _LABELS
    }
    return siblings.one_each(found, _sensors(data), findings)


def files(path: Path, data: Data) -> list[Path]:
    """The files of one session."""
    return siblings.siblings(path, _PATTERN, _sensors(data), _SENSORS)


def label_files(path: Path) -> list[Path]:
    """One table serves every session in the folder."""
    if not (table := locate(path.parent, _LABELS)).is_file():
        raise UnreadableError(f"there is no {_LABELS} beside it")
    return [table]


def read(files: list[Path], data: Data, signal: Signal, fields: Fields | None) -> Recording:
    """The sensors were read together, 50 times a second."""
    tables = [read_rows(file, data, 3) for file in files]
    if len({len(table) for table in tables}) > 1:
        counts = (f"{file.name} has {len(it)} rows" for file, it in zip(files, tables, strict=True))
        raise UnreadableError(f"{' but '.join(counts)}, so they cannot be aligned")
    values = np.concatenate(tables, axis=1)
    labels = None if fields is None else _labels(files[0], fields, len(values), data)
    return fuse({"": stream(np.arange(len(values)) / RATE, values, files[0].name, labels)}, signal)


def _sensors(data: Data) -> list[str]:
    return siblings.chosen(data, _SENSORS, _SENSORS)


def _labels(path: Path, fields: Fields, readings: int, data: Data) -> np.ndarray:
    table = read_rows(label_files(path)[0], data, 5)
    own = np.array([[f"{a:g}", f"{b:g}"] for a, b in table[:, :2].tolist()])
    table = table[(own == [fields["session"], fields["person"]]).all(axis=1)]
    names = named(table[:, 2], BASIC + _TRANSITIONS, _LABELS)
    labels = np.full(readings, "", names.dtype)
    for name, (first, last) in zip(names, table[:, 3:].tolist(), strict=True):
        if not 1 <= first <= last <= readings:
            raise UnreadableError(f"{_LABELS} names rows {first:g} to {last:g}, of {readings}")
        rows = slice(int(first) - 1, int(last))
        if not np.isin(labels[rows], ["", name]).all():
            raise UnreadableError(f"{_LABELS} gives some of rows {first:g} to {last:g} two labels")
        labels[rows] = name
    return labels if data.transitions else np.where(np.isin(labels, BASIC), labels, "")
