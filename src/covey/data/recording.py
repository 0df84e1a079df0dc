"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recording:
    """One capture: readings on their own, possibly uneven, clock.

    Attributes:
        times: Seconds, never decreasing, one for each reading.
        values: `[readings, ...]`. For CSI, amplitudes of `[packets, antenna pairs, subcarriers]`.
        faults: Damage that the reader worked around, in words for the user.
    """

    times: np.ndarray
    values: np.ndarray
    faults: tuple[str, ...] = ()
