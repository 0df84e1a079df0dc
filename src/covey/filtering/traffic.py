"""What a stream of decisions costs on the wire, counted without encoding each packet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.filtering import wire
from covey.filtering.plans import compiled
from covey.filtering.settings import TOPIC

_HEADER = wire.HEADER.size
_ENTRY = np.array([0, wire.BARE_ENTRY.size, wire.PLANNED_ENTRY.size], np.uint8)


def up_topic(topic: str, device: str) -> str:
    """Where a device publishes."""
    return f"{topic}/up/{device}"


def down_topic(topic: str, device: str | None) -> str:
    """Where the fog publishes, for one device or for all."""
    return f"{topic}/all" if device is None else f"{topic}/down/{device}"


def framed(payload: int, topic: str) -> int:
    """The bytes of an MQTT PUBLISH at QoS 1, and of its acknowledgement.

    >>> framed(24, "covey/up/a")
    44
    """
    return _framed(payload, len(topic.encode()))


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
        return Traffic(**{key: it + getattr(other, key) for key, it in vars(self).items()})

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
        sizes = _entries(kinds)
        carrying = int(np.count_nonzero(sizes))
        sizes[[0, *changes]] += 1 + 8 * len(channels)
        sizes[0] += 1 + sum(1 + len(name.encode()) for name in channels)
        packets, total = _packets(sizes, heartbeat, len(topic.encode()))
        return Traffic(kinds.size, int(np.count_nonzero(kinds)), packets, packets - carrying, total)


@compiled
def _entries(kinds: np.ndarray) -> np.ndarray:
    sizes = np.zeros(len(kinds), np.int64)
    for row in range(len(kinds)):
        for channel in range(kinds.shape[1]):
            sizes[row] += _ENTRY[kinds[row, channel]]
    return sizes


@compiled
def _packets(sizes: np.ndarray, heartbeat: int, topic: int) -> tuple[int, int]:
    packets, total, silent = 1, _framed(_HEADER, topic), 0  # the packet that ends the session
    for size in sizes:
        silent += 1
        if size or silent == heartbeat:
            packets, total, silent = packets + 1, total + _framed(_HEADER + size, topic), 0
    return packets, total


@compiled
def _framed(payload: int, topic: int) -> int:
    rest = payload + 2 + topic + 2
    return 2 + (rest > 127) + (rest > 16383) + rest + 4
