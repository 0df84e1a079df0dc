"""Cut an evenly sampled signal into windows."""

import numpy as np


def window_starts(readings: int, length: int, step: int) -> np.ndarray:
    """The first reading of each whole window. What is left over is shared by the two ends.

    >>> window_starts(11, length=4, step=5).tolist()
    [1, 6]
    """
    if readings < length:
        return np.zeros(0, int)
    return np.arange((readings - length) % step // 2, readings - length + 1, step)


def cut(values: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """From `[readings, channels]` to `[windows, channels, length]`."""
    return np.lib.stride_tricks.sliding_window_view(values, length, axis=0)[starts]
