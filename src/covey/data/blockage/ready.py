"""Tables with a row for each window, which overlap without saying so."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from xxhash import xxh3_64_intdigest

from covey import limits
from covey.data.blockage import columns
from covey.data.blockage.boxes import read_boxes
from covey.data.blockage.fusion import fuse
from covey.data.tables.table import Table
from covey.errors import CoveyError
from covey.experiment.blockage_settings import Blockage

NO_MARK = 0


def read_windows(table: Table, settings: Blockage) -> tuple[np.ndarray, np.ndarray]:
    """Each row's last `window` frames as a sample, and the marks by which its overlaps show."""
    names = columns.named(table, str(settings.boxes), "boxes")
    if len(names) < settings.window:
        raise CoveyError(
            f"{table.name} has boxes for {len(names)} frames, but blockage.window is "
            f"{settings.window}. Lower it, or name the right columns in blockage.boxes."
        )
    if len(table) * len(names) * settings.max_boxes * 32 > limits.RECORDING_BYTES:
        raise CoveyError(f"The boxes of {table.name} take over 2 GB. Cut it into several tables.")
    boxes, radio = read_boxes(table, names, settings), columns.radio(table, settings)
    for key, values in zip(("beam", "power"), radio, strict=True):
        if values.shape[1] not in (0, len(names)):
            raise CoveyError(
                f"blockage.{key} names {values.shape[1]} of the columns of {table.name}, but each "
                f"of its {len(names)} frames needs one. Write * for the frame's number."
            )
    streams = [boxes, *(it.reshape(len(it), len(names), it.shape[1] // len(names)) for it in radio)]
    return fuse(*(it[:, -settings.window :] for it in streams)), _marks(boxes)


def _marks(boxes: np.ndarray) -> np.ndarray:
    """`[rows, frames]` hashes: of each change from one frame to the next, and of the whole row.

    Empty and standing scenes look alike at any time, so they mark nothing.
    """
    marks = np.full(boxes.shape[:2], NO_MARK, np.uint64)
    for row, frame in np.argwhere((boxes[:, 1:] != boxes[:, :-1]).any((2, 3))):
        marks[row, frame] = xxh3_64_intdigest(boxes[row, frame : frame + 2].tobytes())
    for row in np.flatnonzero(boxes.any((1, 2, 3))):
        marks[row, -1] = xxh3_64_intdigest(boxes[row].tobytes())
    return marks


def chains(rows: np.ndarray, marks: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` rows, shared by those that marks join, directly or not.

    >>> chains(np.array([0, 2, 2, 3]), np.array([7, 7, 9, 9]), 4).tolist()
    [0, 1, 0, 0]
    """
    distinct, codes = np.unique(marks, return_inverse=True)
    size = count + len(distinct)
    graph = coo_array((np.ones(len(rows)), (rows, count + codes)), shape=(size, size))
    return connected_components(graph, directed=False)[1][:count].astype(np.int64)
