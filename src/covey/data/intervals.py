"""Labels from a table of time intervals. Importing this imports pandas."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covey.data.patterns import Source, meanings
from covey.data.spellings import Spellings
from covey.data.tables.files import read_table
from covey.data.tables.numbers import numbers
from covey.data.tables.sources import field_values
from covey.data.tables.table import Table
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.data_settings import Data
from covey.text import folded, refuse_near_twins

COLUMNS = ("file", "start", "end", "label")
_ROUNDING = 1e-6  # seconds


@dataclass(frozen=True)
class Intervals:
    """One recording's labelled stretches, by rising start, in seconds from its first packet."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray

    def label(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The label of each window that lies wholly inside an interval, and "" for the others."""
        latest = np.searchsorted(self.starts, starts + _ROUNDING, side="right") - 1
        # Intervals that overlap have one label, so the furthest end so far is the one that counts.
        inside = (latest >= 0) & (ends - _ROUNDING <= np.maximum.accumulate(self.ends)[latest])
        return np.where(inside, self.labels[latest], "")


def read_intervals(path: Path, data: Data, sources: list[Source]) -> dict[str, Intervals]:
    """The intervals of each recording that has any, by its name."""
    if not path.is_file():
        raise CoveyError(f"data.labels: there is no file {path}. Give its path from data.path.")
    if data.format in ("amplitudes", "sensors"):  # these two then describe the recordings
        data = data.model_copy(update={"sheet": None, "header": True})
    table = read_table(path, path.name, data, COLUMNS)
    texts = field_values(table, ["file", "label"], {})
    labels = Spellings()(texts["label"]).astype(str)
    refuse_near_twins(set(labels.tolist()), f"label in {path.name}")
    starts, ends = numbers(table, ["start", "end"]).T
    if (wrong := ~(starts >= 0)).any():
        raise table.fault("start", wrong, "but must be the seconds from the file's first packet.")
    if (wrong := ~(ends > starts)).any():
        raise table.fault("end", wrong, "but must be a time after the start, in seconds.")

    rows, names = defaultdict(list), _names(table, texts["file"], sources)
    for row in np.argsort(starts, kind="stable").tolist():
        rows[names[texts["file"][row]]].append(row)
    for own in map(np.array, rows.values()):
        overlaps = starts[own[1:]] + _ROUNDING < np.maximum.accumulate(ends[own])[:-1]
        if (clash := overlaps & (labels[own[1:]] != labels[own[:-1]])).any():
            marked = np.arange(len(table)) == own[1:][clash][0]
            raise table.fault("start", marked, "which is inside an interval with another label.")
    return {name: Intervals(starts[own], ends[own], labels[own]) for name, own in rows.items()}


def _names(table: Table, written: np.ndarray, sources: list[Source]) -> dict[str, str]:
    """The recording that each cell means."""
    exact, spellings = {source.name for source in sources}, meanings(sources)
    names = {}
    for text in dict.fromkeys(written.tolist()):
        name = text.replace("\\", "/").removeprefix("./")
        found = [name] if name in exact else [it.name for it in spellings.get(folded(name), ())]
        if len(found) != 1:
            why = f"which could be {listing(found, 3)}. Write its path from data.path."
            if not found:
                why = f"which is none of the recordings. {suggestion(name, sorted(exact))}"
            raise table.fault("file", written == text, why)
        names[text] = found[0]
    return names
