"""Read the `.csi` files of PicoScenes, from an Intel 5300, AX200 or AX210, a QCA9300 or a USRP.

A file is a chain of frames. Each has a header, some named segments with a version each, and the
802.11 frame. The `CSI` segment holds the card's own bytes. See Jiang et al., "Eliminating the
Barriers: Demystifying Wi-Fi Baseband Design and Introducing the PicoScenes Wi-Fi Sensing Platform".
"""

import math
import struct
from typing import NamedTuple

import numpy as np

from covey.data.readers import atheros, intel5300, records
from covey.data.readers.packets import Packets, frame_transmitters, magnitudes
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording
from covey.errors import UnreadableError

IWL5300, QCA9300, USRP, AX200, AX210 = 0x5300, 0x9300, 0x1234, 0x2000, 0x2100

_KIND = "a PicoScenes"
_MAGIC = 0x20150315
_FRAME = struct.Struct("<IIHB")  # length, magic, version, segments
LEAST = _FRAME.size
# By version: the bytes before the segments, and those between them and the 802.11 frame.
_MARGINS = {1: (_FRAME.size, 0), 2: (_FRAME.size + 2, 4)}
_SEGMENT = struct.Struct("<IB")  # length, length of the name
# By version: device, kind of frame, bandwidth, carrier, subcarriers, receivers, antennas, length.
_CSI = {
    1: struct.Struct("<HbHQ12xHxBxBI"),
    2: struct.Struct("<HbHQ12xHxBxB2xI"),
    3: struct.Struct("<HbHQ12xHxB3xB2xI"),
    4: struct.Struct("<HxbHQ12xHxB3xB2xI"),
}
_TICKS = struct.Struct("<2xQ")  # in the RxSBasic segment
_INTEL_TICKS = struct.Struct("<90xI")  # in the MVMExtra segment; these cards leave the other at 0
# For the AX cards, by whether the frame is 802.11ax and the bandwidth: the lowest and the highest
# subcarrier above the centre, and the pilots among them, where the card measures nothing.
_TONE_PLANS = {
    (False, 20): (1, 28, (7, 21)),
    (False, 40): (2, 58, (11, 25, 53)),
    (False, 80): (2, 122, (11, 39, 75, 103)),
    (True, 20): (2, 122, (22, 48, 90, 116)),
    (True, 40): (3, 244, (10, 36, 78, 104, 144, 170, 212, 238)),
    (True, 80): (3, 500, (24, 92, 158, 226, 266, 334, 400, 468)),
}
_LEGACY, _FIRST_AX = 0, 3  # kinds of frame


class _Frames(NamedTuple):
    """A value for each frame."""

    device: np.ndarray
    kind: np.ndarray
    bandwidth: np.ndarray
    carrier: np.ndarray
    subcarriers: np.ndarray
    receivers: np.ndarray
    antennas: np.ndarray
    length: np.ndarray
    start: np.ndarray
    ticks: np.ndarray
    body: np.ndarray
    end: np.ndarray


def recognises(content: bytes) -> bool:
    """Whether the file begins with a frame."""
    return int.from_bytes(content[4:8], "little") == _MAGIC


def read(content: bytes, transmitter: str | None = None, tuning: Tuning | None = None) -> Recording:
    """Return amplitudes as the device reports them."""
    starts, faults = records.walk(content, 0, LEAST, lambda at: measure(content, at), _KIND)
    if not (rows := [row for start in starts.tolist() if (row := _frame(content, start))]):
        raise records.no_packets(_KIND)
    frames = _Frames(*np.array(rows, np.int64).T)

    tuning = tuning or Tuning()
    packets = Packets(tuning.unwrap(frames.ticks), faults, tuning)
    senders = frame_transmitters(content, frames.body, frames.end - frames.body)
    packets.keep_transmitter(senders, transmitter)
    channel = frames.device, frames.kind, frames.bandwidth, frames.carrier, frames.subcarriers
    packets.keep_usual("that use another channel or kind of frame", *channel)
    antennas = intel5300.antenna_sets(frames.antennas, frames.receivers) * (
        frames.device == IWL5300
    )
    packets.keep_usual("that use other antennas", frames.receivers, frames.length, antennas)
    frames = _Frames(*(column[packets.rows] for column in frames))
    return packets.recording(_DEVICES[int(frames.device[0])](content, frames))


def measure(content: bytes, position: int) -> int:
    """The length of a frame, or 0. It looks at `LEAST` bytes."""
    length, magic, _, _ = _FRAME.unpack_from(content, position)
    return int(4 + length) if magic == _MAGIC and 4 + length >= _FRAME.size else 0


def _frame(content: bytes, start: int) -> tuple[int, ...] | None:
    """A row of `_Frames`, if the frame has CSI."""
    length, _, version, count = _FRAME.unpack_from(content, start)
    if version not in _MARGINS:
        raise _unsupported(f"frames of version {version}")
    before, between = _MARGINS[version]
    frame, position = memoryview(content)[: start + 4 + length], start + before
    segments = {}
    try:
        for _ in range(count):
            size, letters = _SEGMENT.unpack_from(frame, position)
            name, version = struct.unpack_from(f"<{letters}sH", frame, position + _SEGMENT.size)
            first, position = position + _SEGMENT.size + letters + 2, position + 4 + size
            if not first <= position <= len(frame):
                raise records.damaged(start)
            segments[name.rstrip(b"\0")] = version, first, frame[first:position]
        if b"CSI" not in segments:
            return None
        version, first, segment = segments[b"CSI"]
        if version not in _CSI:
            raise _unsupported(f"CSI of version {version}")
        device, kind, bandwidth, carrier, *shape, size = _CSI[version].unpack_from(segment)
        if device not in _DEVICES:
            raise _unsupported(f"CSI from device {device:#06x}")
        if device in (AX200, AX210):
            (ticks,) = _INTEL_TICKS.unpack_from(segments[b"MVMExtra"][2])
        else:
            (ticks,) = _TICKS.unpack_from(segments[b"RxSBasic"][2])
    except (struct.error, KeyError):
        raise records.damaged(start) from None
    if _CSI[version].size + size > len(segment) or not (size and shape[0] and shape[1]):
        raise records.damaged(start)
    ticks //= 1000 if device == USRP else 1  # a USRP counts nanoseconds
    place = first + _CSI[version].size, ticks % 2**32, position + between, len(frame)
    return device, kind, bandwidth, carrier // 10**6, *shape, size, *place


def _intel5300(content: bytes, frames: _Frames) -> np.ndarray:
    receivers = int(frames.receivers[0])
    pairs = int(frames.length[0]) // (2 * intel5300.SUBCARRIERS)
    sound = receivers <= 3 and pairs and pairs % receivers == 0
    _expect(frames, sound and frames.length[0] == intel5300.payload_length(pairs))
    return np.sqrt(intel5300.powers(content, frames.start, frames.antennas, receivers, pairs))


def _qca9300(content: bytes, frames: _Frames) -> np.ndarray:
    subcarriers = int(frames.subcarriers[0])
    _expect(frames, subcarriers in atheros.SUBCARRIERS)
    pairs, spare = divmod(int(frames.length[0]), int(atheros.payload_length(subcarriers, 1)))
    _expect(frames, pairs and spare < 4 and pairs % frames.receivers[0] == 0)
    return atheros.amplitudes(content, frames.start, subcarriers, pairs)


def _ax(content: bytes, frames: _Frames) -> np.ndarray:
    subcarriers, length, kind = int(frames.subcarriers[0]), int(frames.length[0]), frames.kind[0]
    halves = 2 if frames.bandwidth[0] == 160 else 1
    if not (plan := _TONE_PLANS.get((kind >= _FIRST_AX, frames.bandwidth[0] // halves))):
        raise _unsupported(f"a bandwidth of {frames.bandwidth[0]} MHz")
    lowest, highest, pilots = (1, 26, (7, 21)) if kind == _LEGACY else plan
    tones = np.r_[-highest : 1 - lowest, lowest : highest + 1]
    data = np.flatnonzero(~np.isin(np.abs(tones), pilots))
    if halves == 2 and kind != _LEGACY:  # some firmware leaves a gap between the halves
        _expect(frames, subcarriers >= 2 * len(tones))
        data = np.r_[data, data + subcarriers - len(tones)]
    else:
        _expect(frames, subcarriers == len(tones))
    _expect(frames, length % (4 * subcarriers * frames.receivers[0]) == 0)
    amplitudes = magnitudes(records.take(content, frames.start, length).view("<i2"))
    return amplitudes.reshape(len(amplitudes), -1, subcarriers)[..., data]


def _usrp(content: bytes, frames: _Frames) -> np.ndarray:
    """The subcarriers' numbers, then a matrix: its version, shape, type and order, and values."""
    subcarriers = int(frames.subcarriers[0])
    matrices = records.take(content, frames.start, int(frames.length[0]))[:, 2 * subcarriers :]
    opening = matrices[0].tobytes()
    code = {b"BBv1": "I", b"BBv2": "Q"}.get(opening[:4])
    _expect(frames, code and len(opening) > 4 and opening[4] > 0)
    header = struct.Struct(f"<5x{opening[4]}{code}3sc")
    _expect(frames, len(opening) > header.size)
    *shape, number, order = header.unpack_from(opening)
    if not (dtype := {b"CD\x40": "<c16", b"CF\x20": "<c8"}.get(number)):
        raise _unsupported("a matrix that is not of complex floats")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alike = (matrices[:, : header.size] == matrices[0, : header.size]).all()
    _expect(frames, alike and shape[0] == subcarriers and header.size + size == len(opening))
    values = np.ascontiguousarray(matrices[:, header.size :]).view(dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # such packets are left out
        amplitudes = np.abs(values).astype(np.float32)
    if order == b"C":  # by column
        return amplitudes.reshape(len(values), -1, subcarriers)
    return amplitudes.reshape(len(values), subcarriers, -1).transpose(0, 2, 1)


_DEVICES = {IWL5300: _intel5300, QCA9300: _qca9300, USRP: _usrp, AX200: _ax, AX210: _ax}


def _expect(frames: _Frames, sound: object) -> None:
    if not sound:
        raise UnreadableError(f"its CSI at byte {frames.start[0]} does not have its stated shape")


def _unsupported(what: str) -> UnreadableError:
    return UnreadableError(f"it is a PicoScenes capture with {what}, which Covey cannot read")
