"""Tables with a row for each frame: an observation window slides over them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from covey.data.blockage import columns
from covey.data.blockage.boxes import read_boxes
from covey.data.blockage.fusion import Windows
from covey.data.blockage.ready import NO_MARK
from covey.data.tables.table import Table
from covey.errors import CoveyError, UnreadableError
from covey.experiment.blockage_settings import Blockage
from covey.folders import locate_all

GAP = 1.5
"""Times the usual step between frames. A longer step is a gap."""


@dataclass(frozen=True)
class Timeline:
    """One sequence's usable frames, in time order.

    Attributes:
        rows: Each frame's place among the table's rows.
        streams: What was seen, the beam and the power, for each frame.
        starts: For each frame, the first frame after the last gap before it.
        marks: For each frame, a number that it has in any other sequence too, or `NO_MARK`.
        unreadable: The reason, for each image that was left out.
    """

    rows: np.ndarray
    streams: list[np.ndarray]
    starts: np.ndarray
    marks: np.ndarray
    unreadable: dict[Path, str]

    def windows(self, ends: np.ndarray, length: int) -> Windows:
        """The windows that end at these frames. Before a start, its frame is repeated."""
        frames = ends[:, None] + np.arange(1 - length, 1)
        return Windows(self.streams, np.maximum(frames, self.starts[ends, None]))

    def labelled(self, status: np.ndarray, length: int, horizon: int) -> tuple[np.ndarray, ...]:
        """The last frame of each whole window with a whole horizon, and whether that is blocked."""
        ends = np.arange(length - 1, len(self.rows) - horizon)
        ends = ends[self.starts[ends + horizon] <= ends - length + 1]
        so_far = np.cumsum(status[self.rows])
        return ends, (so_far[ends + horizon] > so_far[ends]).astype(np.int64)


def frame_files(table: Table, settings: Blockage, folder: Path) -> list[Path]:
    """Each row's image. A relative path starts at the table's own folder."""
    assert settings.frame
    return locate_all(folder, table.text(settings.frame))


def read_timelines(
    table: Table,
    sequences: Sequence[np.ndarray],
    settings: Blockage,
    folder: Path,
    camera: Callable[[Path], np.ndarray] | None,
) -> Iterator[Timeline]:
    """Read each sequence, which is given as its rows. An image that cannot be read leaves a gap."""
    radio, times = columns.radio(table, settings), _times(table, settings)
    if radio[0].shape[1] > 1:
        raise CoveyError("blockage.beam must name one column, since a row is one frame.")
    ordered = [_in_order(table, rows, times, settings) for rows in sequences]
    files = frame_files(table, settings, folder) if camera else []
    if camera:
        seen, faults = _look(table, files, camera)
    else:
        seen, faults = read_boxes(table, [str(settings.boxes)], settings)[:, 0], {}
    for order, gaps in ordered:
        usable = np.array([row not in faults for row in order.tolist()])
        stretch, rows = np.cumsum(gaps | ~usable)[usable], order[usable]
        starts, streams = np.searchsorted(stretch, stretch), [it[rows] for it in (seen, *radio)]
        if camera:
            keys = [os.fsencode(os.path.normpath(files[row])) for row in rows]
        else:
            keys = _moments(streams[0], times[rows]) if settings.time else [b""] * len(rows)
        marks = np.array([xxh3_64_intdigest(it) if it else NO_MARK for it in keys], np.uint64)
        unreadable = {files[row]: faults[row] for row in order[~usable]}
        yield Timeline(rows, streams, starts, marks, unreadable)


def _times(table: Table, settings: Blockage) -> np.ndarray:
    """Each row's time. Without any, its place stands in."""
    if settings.time:
        return columns.filled(table, [settings.time])[:, 0]
    # Rows that data.only took out leave a gap, which only the lines' numbers still show.
    thinned = any(map(table.has, table.settings.only or ()))
    return np.asarray(table.cells.index) if thinned else np.arange(len(table))


def _in_order(
    table: Table, rows: np.ndarray, times: np.ndarray, settings: Blockage
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in time order, and which of them follow a gap."""
    if len(rows) == 1:
        return rows, np.zeros(1, bool)
    order = rows[np.argsort(times[rows], kind="stable")]
    if not (steps := np.diff(times[order])).all():
        again = np.isin(np.arange(len(table)), order[1:][steps == 0])
        why = "as in an earlier row. If the table holds several sequences, set blockage.sequence."
        raise table.fault(str(settings.time), again, why)
    return order, np.r_[False, steps > GAP * np.quantile(steps, 0.5, method="lower")]


def _look(
    table: Table, files: list[Path], camera: Callable[[Path], np.ndarray]
) -> tuple[np.ndarray, dict[int, str]]:
    """What each row's image shows, and the reason for each row whose image cannot be read."""
    seen, faults = None, {}
    for row, file in enumerate(files):
        try:
            sight = camera(file)
        except UnreadableError as error:
            faults[row] = str(error)
            continue
        if seen is None:
            seen = np.zeros((len(files), *sight.shape), sight.dtype)
        seen[row] = sight
    if seen is None:
        raise CoveyError(
            f"{table.name}: no frame can be read. {files[0]}: {faults[0]}. An image's path starts "
            "at the table's own folder."
        )
    return seen, faults


def _moments(boxes: np.ndarray, times: np.ndarray) -> list[bytes]:
    """Each frame's time and its change from the one before. A standing scene tells nothing."""
    moved = (boxes[1:] != boxes[:-1]).any((1, 2))
    return [b""] + [
        times[at + 1].tobytes() + boxes[at : at + 2].tobytes() if it else b""
        for at, it in enumerate(moved)
    ]
