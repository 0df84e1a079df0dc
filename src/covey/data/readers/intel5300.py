"""Read the `.dat` logs of the Linux 802.11n CSI Tool for the Intel 5300.

A log is a chain of records: a big-endian length, a code, and a body. A CSI record's body is
`HEADER`, then for each of 30 subcarriers three unused bits and an 8-bit real and imaginary part
for every antenna pair. See Halperin et al., "Tool Release: Gathering 802.11n Traces with Channel
State Information".
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from covey.data.readers.clock import unwrap
from covey.data.recording import Recording
from covey.errors import UnreadableError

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
_LONGEST_RECORD = 4096  # the logger's buffer
_UNMEASURED_NOISE, _USUAL_NOISE = -127, -92  # dBm
_SPLIT_POWER = {1: 1.0, 2: 2.0, 3: 10**0.45}  # the card takes a third to be 4.5 dB


def payload_length(pairs: np.ndarray | int) -> np.ndarray | int:
    """Bytes of CSI in a packet with this many antenna pairs."""
    return (SUBCARRIERS * (16 * pairs + 3) + 7) // 8


def bit_offsets(pairs: int) -> np.ndarray:
    """Where each value starts in the payload, as `[subcarriers, pairs * 2]`."""
    return np.arange(SUBCARRIERS)[:, None] * (16 * pairs + 3) + 3 + 8 * np.arange(2 * pairs)


def read(content: bytes) -> Recording:
    """Return amplitudes in units of the noise, with the antennas in their physical order."""
    starts, faults = _csi_records(content)
    raw = np.frombuffer(content, np.uint8)
    headers = sliding_window_view(raw, HEADER.itemsize)[starts].view(HEADER)[:, 0]
    _check(headers, starts, raw)

    usual = _usual_layout(headers)
    if not usual.all():
        faults.append(f"{(~usual).sum()} packets that use other antennas were left out")
    headers, starts = headers[usual], starts[usual]

    amplitude = _amplitude(raw, starts, headers)
    heard = amplitude.any(axis=(1, 2))
    if not heard.any():
        raise UnreadableError("all of its CSI is zero")
    if not heard.all():
        faults.append(f"{(~heard).sum()} packets without signal were left out")

    times, ordered = unwrap(headers["ticks"][heard])
    if stale := heard.sum() - len(ordered):
        faults.append(f"{stale} stale packets, out of time order, were left out")
    return Recording(times, amplitude[np.flatnonzero(heard)[ordered]], tuple(faults))


def _csi_records(content: bytes) -> tuple[np.ndarray, list[str]]:
    """Walk the chain of records, and return where the CSI bodies start."""
    starts, position, size = list[int](), 0, len(content)
    while position + 3 <= size:
        length = content[position] << 8 | content[position + 1]
        is_csi = content[position + 2] == CSI_CODE
        if not is_csi * HEADER.itemsize < length <= _LONGEST_RECORD:
            if content.count(0, position) == size - position:  # a power cut leaves zeros
                break
            if not starts:
                raise UnreadableError("it is not an Intel 5300 capture")
            raise _damaged(position)
        if position + 2 + length > size:
            break
        if is_csi:
            starts.append(position + 3)
        position += 2 + length
    if not starts:
        raise UnreadableError("it holds no whole Intel 5300 CSI packet")
    cut = f"it ends mid-record; the last {size - position} bytes were left out"
    return np.array(starts), [cut] if position < size else []


def _check(headers: np.ndarray, starts: np.ndarray, raw: np.ndarray) -> None:
    receivers, transmitters = headers["receivers"].astype(int), headers["transmitters"].astype(int)
    stated = raw[starts - 3].astype(int) << 8 | raw[starts - 2]
    sound = (
        np.isin(receivers, (1, 2, 3))
        & np.isin(transmitters, (1, 2, 3))
        & (headers["length"] == payload_length(receivers * transmitters))
        & (stated > HEADER.itemsize + headers["length"])
    )
    if not sound.all():
        raise _damaged(starts[sound.argmin()] - 3)


def _damaged(position: int) -> UnreadableError:
    return UnreadableError(f"it is damaged at byte {position}, so what follows cannot be trusted")


def _antennas(headers: np.ndarray) -> np.ndarray:
    """Which physical antenna fed each of the three receive chains."""
    return headers["antennas"][:, None] >> np.array([0, 2, 4]) & 3


def _usual_layout(headers: np.ndarray) -> np.ndarray:
    """Mark the packets with the commonest transmitter count and set of receiving antennas."""
    in_use = np.arange(3) < headers["receivers"][:, None]
    antenna_set = ((1 << 2 * _antennas(headers)) * in_use).sum(axis=1)
    layout = antenna_set * 4 + headers["transmitters"]
    return np.asarray(layout == np.bincount(layout).argmax())


def _amplitude(raw: np.ndarray, starts: np.ndarray, headers: np.ndarray) -> np.ndarray:
    receivers, transmitters = int(headers["receivers"][0]), int(headers["transmitters"][0])
    pairs = receivers * transmitters
    payloads = sliding_window_view(raw, int(payload_length(pairs)))[starts + HEADER.itemsize]
    byte, shift = np.divmod(bit_offsets(pairs).T, 8)
    words = payloads[:, byte] | payloads[:, byte + 1].astype(np.uint16) << 8
    parts = (words >> shift.astype(np.uint16)).astype(np.int8).astype(np.float32)
    power = np.square(parts[:, 0::2]) + np.square(parts[:, 1::2])

    # The card sorts its chains by signal strength, so their order changes between packets.
    physical = _antennas(headers)[:, :receivers].argsort(axis=1, kind="stable")
    power = power.reshape(len(starts), receivers, -1)[np.arange(len(starts))[:, None], physical]
    power *= _power_scale(headers, power.sum(axis=(1, 2)), pairs)[:, None, None]
    return np.sqrt(power * _SPLIT_POWER[transmitters]).reshape(len(starts), pairs, SUBCARRIERS)


def _power_scale(headers: np.ndarray, total: np.ndarray, pairs: int) -> np.ndarray:
    """Undo the card's automatic gain, and divide by thermal plus quantisation noise."""
    rssi = headers["rssi"]
    received = (10 ** (rssi / 10) * (rssi > 0)).sum(axis=1) / 10 ** ((44.0 + headers["gain"]) / 10)
    scale = received * SUBCARRIERS / np.maximum(total, 1)
    noise = np.where(headers["noise"] == _UNMEASURED_NOISE, _USUAL_NOISE, headers["noise"])
    return np.asarray(scale / (10 ** (noise / 10) + scale * pairs), np.float32)
