"""How the packets of a capture arrived: how often, with what gaps, and from whom."""

from dataclasses import dataclass, field

import numpy as np

from covey.data.recording import Recording


@dataclass(frozen=True)
class Traffic:
    """One file's packets.

    Attributes:
        packets: How many were used.
        rate: Of those, how many came in a second between gaps.
        gaps: The silences of over `signal.max_gap`.
        silence: The longest time between two packets, in seconds.
        transmitter: The address whose packets were used, if the file names any.
        transmitters: How many packets the file has from each address, used or not.
        shape: Of one reading, such as antenna pairs by subcarriers.
    """

    packets: int
    seconds: float
    rate: float
    gaps: int
    silence: float
    transmitter: str | None
    transmitters: dict[str, int]
    shape: list[int] = field(default_factory=list)

    @staticmethod
    def of(recording: Recording, max_gap: float) -> "Traffic":
        """Measure a recording."""
        times = recording.times if recording.own_times is None else recording.own_times
        steps = np.diff(times)
        short = steps[steps <= max_gap]
        return Traffic(
            packets=len(times),
            seconds=float(steps.sum()),
            rate=float(len(short) / short.sum()) if short.any() else 0.0,
            gaps=len(steps) - len(short),
            silence=float(steps.max(initial=0)),
            transmitter=recording.transmitter,
            transmitters=dict(recording.transmitters),
            shape=list(recording.values.shape[1:]),
        )
