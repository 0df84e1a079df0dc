"""What a stream of decisions costs on the wire, counted without encoding each packet."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from covey.filtering import wire
from covey.filtering.settings import TOPIC

_ENTRY = np.array([0, wire.BARE_ENTRY.size, wire.PLANNED_ENTRY.size], np.uint8)


def up_topic(topic: str, device: str) -> str:
    """Where a device publishes."""
    return f"{topic}/up/{device}"


def down_topic(topic: str, device: str | None) -> str:
    """Where the fog publishes, for one device or for all."""
    return f"{topic}/all" if device is None else f"{topic}/down/{device}"


def framed(payload: np.ndarray | int, topic: str) -> np.ndarray:
    """The bytes of an MQTT PUBLISH at QoS 1, and of its acknowledgement.

    >>> int(framed(24, "covey/up/a"))
    44
    """
    rest = np.asarray(payload) + 2 + len(topic.encode()) + 2
    return 2 + (rest > 127) + (rest > 16383) + rest + 4


@dataclass(frozen=True)
class Traffic:
    """A message is one value of one channel. Those of one reading share a packet."""

    samples: int = 0
    messages: int = 0
    packets: int = 0
    heartbeats: int = 0
    """Packets without a message."""
    bytes: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @staticmethod
    def of(
        device: str,
        channels: Sequence[str],
        kinds: np.ndarray,
        heartbeat: int,
        changes: Sequence[int] = (),
    ) -> "Traffic":
        """What one device sends, given what each reading sent and the readings where δ changed."""
        topic = up_topic(TOPIC, device)
        sizes = np.einsum("ij->i", _ENTRY[kinds], dtype=np.int64)
        carrying = int(np.count_nonzero(sizes))
        sizes[[0, *changes]] += 1 + 8 * len(channels)
        sizes[0] += 1 + sum(1 + len(name.encode()) for name in channels)
        at = np.flatnonzero(sizes)
        empty = int(((np.diff(at, append=len(kinds)) - 1) // heartbeat).sum()) + 1  # and the last
        total = framed(wire.HEADER.size + sizes[at], topic).sum()
        total += empty * framed(wire.HEADER.size, topic)
        packets, messages = len(at) + empty, int(np.count_nonzero(kinds))
        return Traffic(kinds.size, messages, packets, packets - carrying, int(total))
