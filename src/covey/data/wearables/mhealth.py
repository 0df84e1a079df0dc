"""MHEALTH (Banos et al., 2014): a log for each person, of three devices read together."""

from pathlib import Path

import numpy as np

from covey.data.findings import Findings
from covey.data.patterns import Source
from covey.data.recording import Recording
from covey.data.wearables import Fields, siblings
from covey.data.wearables.fusion import fuse
from covey.data.wearables.streams import stream
from covey.data.wearables.text import named, read_rows
from covey.errors import CoveyError, UnreadableError, suggestion
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal

PARTS = ()
RATE = 50
_COLUMNS = [
    *siblings.axes(["chest_acc"]),
    *("ecg_1", "ecg_2"),
    *siblings.axes([f"{at}_{it}" for at in ("ankle", "arm") for it in ("acc", "gyro", "mag")]),
]
_ACTIVITIES = (
    "standing",
    "sitting",
    "lying",
    "walking",
    "climbing stairs",
    "bending forward",
    "raising arms",
    "crouching",
    "cycling",
    "jogging",
    "running",
    "jumping",
)


def fields(data: Data) -> list[str]:
    """Each person has one log."""
    return ["person"]


def channels(data: Data) -> list[str]:
    """All of them, or those whose names begin as an entry of `data.channels` does."""
    chosen = []
    for start in data.channels or ():
        if not (found := [it for it in _COLUMNS if f"{it}_".startswith(f"{start}_")]):
            raise CoveyError(f"data.channels has no {start!r}. {suggestion(start, _COLUMNS)}")
        chosen += found
    return list(dict.fromkeys(chosen)) or _COLUMNS


def sources(folder: Path, data: Data, findings: Findings) -> list[Source]:
    """The logs."""
    return siblings.find_data_set(folder, "mHealth_subject{person}.log", data, findings)


def files(path: Path, data: Data) -> list[Path]:
    """One log holds every sensor."""
    return [path]


def label_files(path: Path) -> list[Path]:
    """The label is the log's last column."""
    return []


def read(files: list[Path], data: Data, signal: Signal, fields: Fields | None) -> Recording:
    """Activity 0 means none."""
    table, name = read_rows(files[0], data, len(_COLUMNS) + 1, len(_COLUMNS)), files[0].name
    labels = None
    if fields is not None:
        if table.shape[1] == len(_COLUMNS):
            raise UnreadableError("it has no column of labels")
        none = table[:, -1] == 0
        labels = np.where(none, "", named(np.where(none, 1, table[:, -1]), _ACTIVITIES, name))
    values = table[:, [_COLUMNS.index(channel) for channel in channels(data)]]
    return fuse({name: stream(np.arange(len(table)) / RATE, values, name, labels)}, signal)
