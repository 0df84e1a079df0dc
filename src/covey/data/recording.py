"""What every reader returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

LARGEST = 1e18
"""A reading counts as missing from here on, since its square would overflow a float32."""


@dataclass(frozen=True)
class Recording:
    """One capture: readings on their own, possibly uneven, clock.

    Attributes:
        times: Seconds, never decreasing, one for each reading.
        values: `[readings, ...]`. For CSI, amplitudes of `[packets, antenna pairs, subcarriers]`.
        faults: Damage that the reader worked around, in words for the user.
        start: Seconds from the file's first packet to the first that is used.
        timed_until: Seconds from the file's first packet, after which its clock lost some time.
        transmitter: The address whose packets these are, if the file names any.
        transmitters: How many packets the file has from each address.
        labels: Each reading's label, or "" where it has none, if the files hold labels.
        breaks: The readings that do not follow on from the one before, whatever the times say.
        own_times: Where sensors were fused, the times at which the fastest one was read.
    """

    times: np.ndarray
    values: np.ndarray
    faults: tuple[str, ...] = ()
    start: float = 0.0
    timed_until: float = math.inf
    transmitter: str | None = None
    transmitters: Mapping[str, int] = field(default_factory=dict)
    labels: np.ndarray | None = None
    breaks: tuple[int, ...] = ()
    own_times: np.ndarray | None = None
