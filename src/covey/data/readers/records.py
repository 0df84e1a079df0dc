"""Walk the chain of records that a binary capture is, and gather their bytes."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from covey.errors import UnreadableError


def walk(
    content: bytes, first: int, least: int, measure: Callable[[int], int], kind: str
) -> tuple[np.ndarray, list[str]]:
    """Return where the whole records start, and the fault of a file that ends within one.

    Args:
        least: How many bytes of a record `measure` looks at.
        measure: Gives the length of the record at a position, or 0 if no record is there.
        kind: What the file should be, such as "an Atheros".
    """
    starts, position, size = list[int](), first, len(content)
    while position + least <= size:
        if not (length := measure(position)):
            if content.count(0, position) == size - position:  # a power cut leaves zeros
                break
            raise damaged(position) if starts else UnreadableError(f"it is not {kind} capture")
        if position + length > size:
            break
        starts.append(position)
        position += length
    if not starts:
        raise no_packets(kind)
    cut = f"it ends mid-record; the last {size - position} bytes were left out"
    return np.array(starts), [cut] if position < size else []


def take(content: bytes, starts: np.ndarray, length: int) -> np.ndarray:
    """So many bytes from each start, as `[starts, length]`."""
    return np.asarray(sliding_window_view(np.frombuffer(content, np.uint8), length)[starts])


def fields(content: bytes, starts: np.ndarray, layout: np.dtype) -> np.ndarray:
    """One structure from each start."""
    return take(content, starts, layout.itemsize).view(layout)[:, 0]


def damaged(position: int) -> UnreadableError:
    """The error for a chain that breaks."""
    return UnreadableError(f"it is damaged at byte {position}, so what follows cannot be trusted")


def no_packets(kind: str) -> UnreadableError:
    """The error for a chain without CSI."""
    return UnreadableError(f"it holds no whole {kind.partition(' ')[2]} CSI packet")
