"""Tables with a row for each frame: an observation window slides over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covey.data.blockage import columns
from covey.data.blockage.boxes import read_boxes
from covey.data.blockage.fusion import Windows
from covey.data.tables.files import Table
from covey.errors import CoveyError, UnreadableError
from covey.experiment.blockage_settings import Blockage

GAP = 1.5
"""Times the usual step between frames. A longer step is a gap."""


@dataclass(frozen=True)
class Timeline:
    """One sequence's usable frames, in time order.

    Attributes:
        rows: Each frame's place among the sequence's rows.
        streams: What was seen, the beam and the power, for each frame.
        starts: For each frame, the first frame after the last gap before it.
        unreadable: The reason, for each image that was left out.
    """

    rows: np.ndarray
    streams: list[np.ndarray]
    starts: np.ndarray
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
    return [folder / name.replace("\\", "/") for name in table.text(settings.frame)]


def read_timeline(
    table: Table,
    chosen: np.ndarray,
    settings: Blockage,
    folder: Path,
    camera: Callable[[Path], np.ndarray] | None,
) -> Timeline:
    """Read the chosen rows, which are one sequence. An image that cannot be read leaves a gap."""
    table = replace(table, cells=table.cells.iloc[chosen])
    order, gaps = _order(table, chosen, settings)
    streams, unreadable = columns.radio(table, settings), {}
    if streams[0].shape[1] > 1:
        raise CoveyError("blockage.beam must name one column, since a row is one frame.")
    if camera:
        files, seen = frame_files(table, settings, folder), {}
        for row in order:
            try:
                seen[row] = camera(files[row])
            except UnreadableError as error:
                unreadable[files[row]] = str(error)
        if not seen:
            path, reason = next(iter(unreadable.items()))
            raise CoveyError(
                f"{table.name}: no frame can be read. {path}: {reason}. The paths in column "
                f"{settings.frame!r} start at the table's own folder."
            )
        usable, sights = np.isin(order, list(seen)), np.stack(list(seen.values()))
    else:
        usable = np.ones(len(order), bool)
        sights = read_boxes(table, [str(settings.boxes)], settings)[order, 0]
    stretch, rows = np.cumsum(gaps | ~usable)[usable], order[usable]
    starts = np.searchsorted(stretch, stretch)
    return Timeline(rows, [sights, *(it[rows] for it in streams)], starts, unreadable)


def _order(table: Table, places: np.ndarray, settings: Blockage) -> tuple[np.ndarray, np.ndarray]:
    """The rows in time order, and which of them follow a gap. Without times, places stand in."""
    if len(table) == 1:
        return np.zeros(1, int), np.zeros(1, bool)
    times = columns.filled(table, [settings.time])[:, 0] if settings.time else places
    order = np.argsort(times, kind="stable")
    if not (steps := np.diff(times[order])).all():
        again = np.isin(np.arange(len(table)), order[1:][steps == 0])
        why = "as in an earlier row. If the table holds several sequences, set blockage.sequence."
        raise table.fault(str(settings.time), again, why)
    return order, np.r_[False, steps > GAP * np.quantile(steps, 0.5, method="lower")]
