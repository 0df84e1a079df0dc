"""Read the logs of the Atheros CSI Tool, from a little-endian PC or a big-endian router.

A log is a chain of records: `HEADER`, the CSI, and the 802.11 frame. The CSI is a 10-bit imaginary
and real part for each subcarrier and antenna pair, packed alike in both byte orders. See Xie, Li
and Li, "Precise Power Delay Profiling with Commodity WiFi".
"""

import struct

import numpy as np

from covey.data.readers import records
from covey.data.readers.packets import Packets, frame_transmitters, magnitudes
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording
from covey.errors import UnreadableError

HEADER = np.dtype(
    [
        ("length", "u2"),
        ("ticks", "u8"),
        ("csi_length", "u2"),
        ("channel", "u2"),
        ("error", "u1"),
        ("noise", "u1"),
        ("rate", "u1"),
        ("bandwidth", "u1"),
        ("subcarriers", "u1"),
        ("receivers", "u1"),
        ("streams", "u1"),
        ("rssi", "u1", 4),
        ("frame_length", "u2"),
    ]
)
SUBCARRIERS = (56, 114)
_KIND = "an Atheros"
# Where the first record is, and its byte order. Some loggers first write a byte to flag it.
_OPENINGS = ((0, "<"), (0, ">"), (1, "<"), (1, ">"))
_LENGTHS = {order: struct.Struct(order + "H8xH13xH") for order in "<>"}


def recognises(content: bytes) -> bool:
    """Whether the file begins as such a log does."""
    return _opening(content) is not None


def read(content: bytes, transmitter: str | None = None, tuning: Tuning | None = None) -> Recording:
    """Return amplitudes as the card reports them."""
    if not (opening := _opening(content)):
        raise UnreadableError(f"it is not {_KIND} capture")
    first, order = opening
    starts, faults = records.walk(
        content, first, HEADER.itemsize, lambda at: _measure(content, at, order), _KIND
    )
    headers = records.fields(content, starts, HEADER.newbyteorder("<" if order == "<" else ">"))
    csi, stated = starts + HEADER.itemsize, headers["csi_length"].astype(int)
    subcarriers = headers["subcarriers"].astype(int)
    pairs = headers["receivers"].astype(int) * headers["streams"]
    spare = stated - payload_length(subcarriers, pairs)  # the card pads to whole words
    sound = np.isin(subcarriers, SUBCARRIERS) & (pairs > 0) & (spare >= 0) & (spare < 4)

    tuning = tuning or Tuning()
    packets = Packets(tuning.unwrap(headers["ticks"]), faults, tuning)
    packets.keep((sound & (headers["error"] == 0))[packets.rows], "without sound CSI")
    senders = frame_transmitters(content, csi + stated, headers["frame_length"])
    packets.keep_transmitter(senders, transmitter)
    setup = (headers[key] for key in ("channel", "subcarriers", "receivers", "streams"))
    packets.keep_usual("that use other antennas or another channel", *setup)
    one = packets.rows[0]
    return packets.recording(amplitudes(content, csi[packets.rows], subcarriers[one], pairs[one]))


def measure(content: bytes, position: int) -> int:
    """The length of a record in either byte order, or 0. It looks at a `HEADER`."""
    return _measure(content, position, "<") or _measure(content, position, ">")


def payload_length(subcarriers: np.ndarray | int, pairs: np.ndarray | int) -> np.ndarray | int:
    """Bytes of CSI in a packet."""
    return subcarriers * pairs * 5 // 2


def amplitudes(content: bytes, starts: np.ndarray, subcarriers: int, pairs: int) -> np.ndarray:
    """Unpack the card's CSI as `[packets, pairs, subcarriers]`."""
    payloads = records.take(content, starts, int(payload_length(subcarriers, pairs)))
    byte, shift = np.divmod(10 * np.arange(2 * subcarriers * pairs), 8)
    words = payloads[:, byte] | payloads[:, byte + 1].astype(np.uint16) << 8
    # Up to the top of the word and back, which extends the sign.
    parts = (words << (6 - shift).astype(np.uint16)).astype(np.int16) >> 6
    return magnitudes(parts).reshape(len(starts), subcarriers, pairs).transpose(0, 2, 1)


def _opening(content: bytes) -> tuple[int, str] | None:
    """The opening under which most of the first records are sound. One alone may fit by chance."""

    def reach(opening: tuple[int, str]) -> int:
        position, order = opening
        for count in range(3):
            if position + HEADER.itemsize > len(content):
                return count
            if not (length := _measure(content, position, order)):
                return count
            position += length
            if position == len(content):
                break
        return 3

    best = max(_OPENINGS, key=reach)
    return best if reach(best) else None


def _measure(content: bytes, position: int, order: str) -> int:
    """A record's three lengths must add up."""
    length, csi, frame = _LENGTHS[order].unpack_from(content, position)
    return int(2 + length) if 2 + length == HEADER.itemsize + csi + frame else 0
