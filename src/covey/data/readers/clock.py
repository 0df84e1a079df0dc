"""Turn a network card's wrapping microsecond counter into seconds."""

from bisect import bisect_right

import numpy as np

from covey.errors import UnreadableError

# With more packets than this out of order, the file is two captures and not one with a glitch.
MOST_STALE = 0.2


def unwrap(ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds of the packets that are in order, and those packets' positions.

    A step is read as a signed 32-bit number. A wrap is then a short step forward, and a stale
    packet a step back, where unsigned arithmetic would make it a leap of 72 minutes.

    >>> unwrap(np.array([2**32 - 500_000, 0, 500_000]))[0].tolist()
    [0.0, 0.5, 1.0]
    """
    steps = np.diff(ticks.astype(np.uint32)).view(np.int32)
    micros = np.concatenate([[0], np.cumsum(steps, dtype=np.int64)])
    kept = _longest_ordered(micros.tolist()) if (steps < 0).any() else np.arange(len(micros))
    if len(kept) < (1 - MOST_STALE) * len(micros):
        raise UnreadableError(
            f"its clock runs backwards for {len(micros) - len(kept)} of {len(micros)} packets; "
            "if it joins several captures, save each as its own file"
        )
    return (micros[kept] - micros[kept[0]]) / 1e6, kept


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
