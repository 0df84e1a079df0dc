"""Read the `.dat` logs of the Linux 802.11n CSI Tool for the Intel 5300.

A log is a chain of records: a big-endian length, a code, and a body. A CSI record's body is
`HEADER`, then for each of 30 subcarriers three unused bits and an 8-bit real and imaginary part
for every antenna pair. See Halperin et al., "Tool Release: Gathering 802.11n Traces with Channel
State Information".
"""

import struct

import numpy as np

from covey.data.readers import records
from covey.data.readers.packets import UNKNOWN, Packets, frame_transmitters
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording

SUBCARRIERS = 30
CSI_CODE = 0xBB
HEADER = np.dtype(
    [
        ("ticks", "<u4"),
        ("count", "<u2"),
        ("reserved", "<u2"),
        ("receivers", "u1"),
        ("transmitters", "u1"),
        ("rssi", "u1", 3),
        ("noise", "i1"),
        ("gain", "u1"),
        ("antennas", "u1"),
        ("length", "<u2"),
        ("rate", "<u2"),
    ]
)
_KIND = "an Intel 5300"
_FRAME_CODE = 0xC1  # a record with the 802.11 frame, which the tool logs if it is asked to
_OPENING = np.dtype([("length", ">u2"), ("code", "u1")])
LEAST = _OPENING.itemsize + HEADER.itemsize
_LONGEST_RECORD = 4096  # the logger's buffer
_SIZES = struct.Struct("<8xBB6xH")  # of HEADER: receivers, transmitters, length
_WIDE = 0x800  # the flag for 40 MHz in `rate`
_UNMEASURED_NOISE, _USUAL_NOISE = -127, -92  # dBm
_SPLIT_POWER = {1: 1.0, 2: 2.0, 3: 10**0.45}  # the card takes a third to be 4.5 dB


def payload_length(pairs: np.ndarray | int) -> np.ndarray | int:
    """Bytes of CSI in a packet with this many antenna pairs."""
    return (SUBCARRIERS * (16 * pairs + 3) + 7) // 8


def bit_offsets(pairs: int) -> np.ndarray:
    """Where each value starts in the payload, as `[subcarriers, pairs * 2]`."""
    return np.arange(SUBCARRIERS)[:, None] * (16 * pairs + 3) + 3 + 8 * np.arange(2 * pairs)


def recognises(content: bytes) -> bool:
    """Whether one of the first records is sound CSI."""
    position = 0
    for _ in range(4):
        body = position + _OPENING.itemsize
        if body + HEADER.itemsize > len(content) or not (length := _measure(content, position)):
            return False
        if content[body - 1] == CSI_CODE:
            return bool(_sound(records.fields(content, np.array([body]), HEADER), length - 2)[0])
        position += length
    return False


def read(content: bytes, transmitter: str | None = None, tuning: Tuning | None = None) -> Recording:
    """Return amplitudes in units of the noise, with the antennas in their physical order."""
    chain, faults = records.walk(
        content, 0, _OPENING.itemsize, lambda at: _measure(content, at), _KIND
    )
    openings, bodies = records.fields(content, chain, _OPENING), chain + _OPENING.itemsize
    if not len(csi := np.flatnonzero(openings["code"] == CSI_CODE)):
        raise records.no_packets(_KIND)
    headers = records.fields(content, bodies[csi], HEADER)
    if not (sound := _sound(headers, openings["length"][csi])).all():
        raise records.damaged(chain[csi[sound.argmin()]])

    tuning = tuning or Tuning()
    packets = Packets(tuning.unwrap(headers["ticks"]), faults, tuning)
    packets.keep_transmitter(_transmitters(content, openings, bodies, csi), transmitter)
    antennas = antenna_sets(headers["antennas"], headers["receivers"])
    setup = antennas, headers["receivers"], headers["transmitters"]
    packets.keep_usual("that use other antennas", *setup)
    packets.keep_usual("that use another bandwidth", headers["rate"] & _WIDE)

    headers, starts = headers[packets.rows], bodies[csi[packets.rows]] + HEADER.itemsize
    receivers, transmitters = int(headers["receivers"][0]), int(headers["transmitters"][0])
    power = powers(content, starts, headers["antennas"], receivers, receivers * transmitters)
    power *= _power_scale(headers, power.sum(axis=(1, 2)), power.shape[1])[:, None, None]
    return packets.recording(np.sqrt(power * _SPLIT_POWER[transmitters]))


def measure(content: bytes, position: int) -> int:
    """The length of a frame's record or of sound CSI, or 0. It looks at `LEAST` bytes."""
    length, code = _measure(content, position), content[position + 2]
    if code != CSI_CODE:
        return length * (code == _FRAME_CODE)
    receivers, transmitters, stated = _SIZES.unpack_from(content, position + _OPENING.itemsize)
    sound = 0 < receivers <= 3 and 0 < transmitters <= 3 and length >= LEAST + stated
    return length * (sound and stated == payload_length(receivers * transmitters))


def unfinished(content: bytes, starts: list[int]) -> int:
    """How many of the last records belong to a packet that is still to come."""
    return int(content[starts[-1] + 2] == _FRAME_CODE)


def antenna_sets(selections: np.ndarray, receivers: np.ndarray) -> np.ndarray:
    """A number for the set of physical antennas that each packet was received on."""
    in_use = np.arange(3) < receivers[:, None]
    return np.asarray(((1 << 2 * _antennas(selections)) * in_use).sum(axis=1))


def powers(
    content: bytes, starts: np.ndarray, selections: np.ndarray, receivers: int, pairs: int
) -> np.ndarray:
    """Unpack the card's CSI as squared amplitudes of `[packets, pairs, subcarriers]`."""
    payloads = records.take(content, starts, int(payload_length(pairs)))
    byte, shift = np.divmod(bit_offsets(pairs).T, 8)
    words = payloads[:, byte] | payloads[:, byte + 1].astype(np.uint16) << 8
    parts = (words >> shift.astype(np.uint16)).astype(np.int8).astype(np.float32)
    power = np.square(parts[:, 0::2]) + np.square(parts[:, 1::2])

    # The card sorts its chains by signal strength, so their order changes between packets.
    physical = _antennas(selections)[:, :receivers].argsort(axis=1, kind="stable")
    power = power.reshape(len(starts), receivers, -1)[np.arange(len(starts))[:, None], physical]
    return np.asarray(power.reshape(len(starts), pairs, SUBCARRIERS))


def _measure(content: bytes, position: int) -> int:
    length = content[position] << 8 | content[position + 1]
    shortest = HEADER.itemsize if content[position + 2] == CSI_CODE else 0
    return 2 + length if shortest < length <= _LONGEST_RECORD else 0


def _sound(headers: np.ndarray, stated: np.ndarray | int) -> np.ndarray:
    receivers, transmitters = headers["receivers"].astype(int), headers["transmitters"].astype(int)
    return np.asarray(
        np.isin(receivers, (1, 2, 3))
        & np.isin(transmitters, (1, 2, 3))
        & (headers["length"] == payload_length(receivers * transmitters))
        & (stated > HEADER.itemsize + headers["length"].astype(int))
    )


def _transmitters(
    content: bytes, openings: np.ndarray, bodies: np.ndarray, csi: np.ndarray
) -> np.ndarray:
    """From the frame that is logged just before each packet's CSI, in a log that has frames."""
    before = np.maximum(csi - 1, 0)
    if (logged := openings["code"][before] == _FRAME_CODE).mean() < 0.5:
        return np.full(len(csi), UNKNOWN)
    return frame_transmitters(content, bodies[before], (openings["length"][before] - 1) * logged)


def _antennas(selections: np.ndarray) -> np.ndarray:
    """Which physical antenna fed each of the three receive chains."""
    return selections[:, None] >> np.array([0, 2, 4]) & 3


def _power_scale(headers: np.ndarray, total: np.ndarray, pairs: int) -> np.ndarray:
    """Undo the card's automatic gain, and divide by thermal plus quantisation noise."""
    rssi = headers["rssi"]
    received = (10 ** (rssi / 10) * (rssi > 0)).sum(axis=1) / 10 ** ((44.0 + headers["gain"]) / 10)
    scale = received * SUBCARRIERS / np.maximum(total, 1)
    noise = np.where(headers["noise"] == _UNMEASURED_NOISE, _USUAL_NOISE, headers["noise"])
    return np.asarray(scale / (10 ** (noise / 10) + scale * pairs), np.float32)
