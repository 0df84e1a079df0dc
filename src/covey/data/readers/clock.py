"""Unwrap a network card's microsecond counter, and find the packets that are in time order."""

from bisect import bisect_right

import numpy as np

from covey.errors import UnreadableError

# With more packets than this out of order, the file is two captures and not one with a glitch.
MOST_STALE = 0.2


def unwrap(ticks: np.ndarray) -> np.ndarray:
    """Return the microseconds since the first packet, from a counter of 32 bits.

    A step is read as a signed 32-bit number. A wrap is then a short step forward, and a stale
    packet a step back, where unsigned arithmetic would make it a leap of 72 minutes.

    >>> unwrap(np.array([2**32 - 500, 0, 500])).tolist()
    [0, 500, 1000]
    """
    steps = np.diff(ticks.astype(np.uint32)).view(np.int32)
    return np.concatenate([[0], np.cumsum(steps, dtype=np.int64)])


def in_order(micros: np.ndarray) -> np.ndarray:
    """The positions of the packets that are not stale."""
    steps = np.diff(micros)
    kept = _longest_ordered(micros.tolist()) if (steps < 0).any() else np.arange(len(micros))
    if len(kept) < (1 - MOST_STALE) * len(micros):
        raise UnreadableError(
            f"its clock runs backwards for {len(micros) - len(kept)} of {len(micros)} packets; "
            "if it joins several captures, save each as its own file"
        )
    return kept


def _longest_ordered(times: list[int]) -> np.ndarray:
    """Positions of the longest subsequence that never decreases, by patience sorting."""
    ends: list[int] = []
    previous = []
    for position, time in enumerate(times):
        length = bisect_right(ends, time, key=times.__getitem__)
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [position]
    chain = [ends[-1]]
    while previous[chain[-1]] >= 0:
        chain.append(previous[chain[-1]])
    return np.array(chain[::-1])
