"""From a file's rows to a sensor's readings, in order of time."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from covey.data.recording import LARGEST, Recording
from covey.errors import UnreadableError

_ASTRAY = 20  # rows
_MOSTLY = 0.9  # with fewer whole rows than this share, blanks are the layout and not damage


def stream(
    times: np.ndarray, values: np.ndarray, name: str, labels: np.ndarray | None = None
) -> Recording:
    """One sensor's whole rows, in order of time."""
    faults = []
    rows = np.flatnonzero((np.abs(values) < LARGEST).all(axis=1) & np.isfinite(times))
    if len(rows) < 2:
        raise UnreadableError(f"{name} has fewer than two rows without a blank")
    if lost := len(times) - len(rows):
        faults.append(f"{name}: {lost} rows with a blank or infinite value were left out")
    if (np.diff(times[rows]) < 0).any():
        rows = _in_order(times, rows, name)
        faults.append(f"{name}: its rows were put in order of time")
    if times[rows[0]] == times[rows[-1]]:
        raise UnreadableError(f"every row of {name} has the same time")
    own = None if labels is None else labels[rows]
    return Recording(times[rows], values[rows].astype(np.float32), tuple(faults), labels=own)


def streams_of_table(
    times: np.ndarray,
    values: np.ndarray,
    name: str,
    labels: np.ndarray | None,
    columns: Sequence[str],
) -> dict[str, Recording]:
    """The sensors of a table, where each may leave its columns blank in the others' rows."""
    filled = ~np.isnan(values)
    if filled.all(axis=1).sum() >= _MOSTLY * filled.any(axis=1).sum():
        return {name: stream(times, values, name, labels)}
    found = {}
    for _, group in groupby(range(len(columns)), key=lambda at: filled[:, at].tobytes()):
        own = list(group)
        rows, title = filled[:, own[0]], f"column {columns[own[0]]} of {name}"
        named = None if labels is None else labels[rows]
        found[title] = stream(times[rows], values[rows][:, own], title, named)
    return found


def _in_order(times: np.ndarray, rows: np.ndarray, name: str) -> np.ndarray:
    if np.sign(np.diff(times[rows])).sum() < 0:  # newest first, also among rows of one stamp
        rows = rows[::-1]
    back, order = np.diff(times[rows]) < 0, np.argsort(times[rows], kind="stable")
    # Sorting would shuffle together two runs of readings that claim the same times.
    if (np.abs(np.diff(order)) > _ASTRAY).sum() > 3 * back.sum() + _ASTRAY:
        raise UnreadableError(
            f"the clock of {name} starts again at reading {rows[back.argmax() + 1] + 1}; cut "
            "the file there, or name the column that tells its recordings apart in data.fields"
        )
    return np.asarray(rows[order])
