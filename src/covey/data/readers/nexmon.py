"""Read the pcap files of Nexmon CSI, for Broadcom chips.

The firmware sends one UDP datagram for each receive core and spatial stream of a packet: `HEADER`,
then four bytes for each bin of the channel's FFT. See Gringoli et al., "Free Your CSI: A Channel
State Information Extraction Platform For Modern Wi-Fi Chipsets".
"""

import struct

import numpy as np

from covey.data.readers import records
from covey.data.readers.packets import Packets, as_addresses, commonest, magnitudes
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording
from covey.errors import UnreadableError

HEADER = np.dtype(
    [
        ("ip", "u1", 20),
        ("ports", ">u2", 2),
        ("length", ">u2"),
        ("checksum", ">u2"),
        ("magic", "<u2"),
        ("signal", "u1", 2),  # more magic in the first version; then RSSI and frame control
        ("transmitter", "u1", 6),
        ("sequence", "<u2"),
        ("link", "u1", 2),
        ("channel", "<u2"),
        ("chip", "<u2"),
    ]
)
BAND = 64  # bins in 20 MHz
# Of each 20 MHz, the bins that carry data in every kind of frame: no guard, centre or pilot.
DATA_BINS = BAND // 2 + np.setdiff1d(np.arange(-26, 27), [-21, -7, 0, 7, 21])

_KIND = "a Nexmon"
_MAGIC, _UDP, _IP_HEADER = 0x1111, 17, 20
# Each kind of pcap file's byte order, and its ticks in a microsecond.
_PCAPS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1),
    b"\xa1\xb2\xc3\xd4": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1000),
}
FILE_HEADER, RECORD_HEADER, _LONGEST_FRAME = 24, 16, 1 << 18
_MOST_DATAGRAMS = 16  # of one packet: four cores by four streams
_LINK_HEADERS = {1: 14, 113: 16, 276: 20}  # Ethernet, and tcpdump's two forms of `-i any`
# The bits of a packed float's mantissas and exponent, or None for two 16-bit integers.
_CHIPS = {
    **dict.fromkeys((0x0001, 0x0065, 0xA6DC)),  # bcm4339, bcm43455c0
    **dict.fromkeys((0x0003, 0xDEAD), (9, 5)),  # bcm4358
    **dict.fromkeys((0x006A, 0xE834), (12, 6)),  # bcm4366c0
}
# Part of a channel is surely empty under the first share of the strongest part's level, and may be
# under the second.
_EMPTY, _FAINT = 0.2, 0.5
_OVERWRITTEN = BAND // 2 + np.array([1, 2])  # some firmware writes over the first bins of the FFT


def recognises(content: bytes) -> bool:
    """Whether this is a pcap file."""
    return content[:4] in _PCAPS and len(content) >= FILE_HEADER


def read(content: bytes, transmitter: str | None = None, tuning: Tuning | None = None) -> Recording:
    """Return the amplitudes of the data subcarriers that the frames occupy, in rising frequency."""
    starts, headers, micros, faults = _datagrams(content)
    senders, links = as_addresses(headers["transmitter"]), _links(headers)
    packet = _packet_numbers(headers)
    first = np.flatnonzero(np.diff(packet, prepend=-1))
    link_sets = np.bitwise_or.reduceat(np.int64(1) << (links & 63), first)

    tuning = tuning or Tuning()
    packets = Packets(micros[first], faults, tuning)
    packets.keep_transmitter(senders[first], transmitter)
    setup = (headers[key][first] for key in ("length", "channel", "chip"))
    packets.keep_usual("that use another channel or bandwidth", *setup)
    packets.keep_usual("that use other antennas", link_sets)

    members = np.flatnonzero(np.isin(packet, packets.rows))
    members = members[np.lexsort((links[members], packet[members]))]
    spectra = _spectra(content, starts[members] + HEADER.itemsize, headers[members[0]])
    bins = np.setdiff1d(DATA_BINS, _OVERWRITTEN) if spectra.shape[1] == BAND else DATA_BINS
    bands = spectra.reshape(len(packets.rows), -1, spectra.shape[1] // BAND, BAND)[..., bins]

    levels = np.median(bands, axis=3).max(axis=1)
    surely, maybe = _occupied(levels, _EMPTY), _occupied(levels, _FAINT)
    usual = tuning.settle("bands", surely[commonest(*surely.T)][0])
    alike = (surely == usual).all(axis=1) | (maybe == usual).all(axis=1)
    packets.keep(alike, "that fill another part of the channel")
    chosen = bands[alike][:, :, usual]
    return packets.recording(chosen.reshape(*chosen.shape[:2], -1))


def measure(content: bytes, position: int) -> int:
    """The length of a record of this pcap file, or 0. It looks at `RECORD_HEADER` bytes."""
    order, ticks = _PCAPS[content[:4]]
    _, fraction, stored, sent = struct.unpack_from(order + "4I", content, position)
    sound = 0 < stored <= sent <= _LONGEST_FRAME and fraction < 1_000_000 * ticks
    return int(RECORD_HEADER + stored) if sound else 0


def unfinished(content: bytes, starts: list[int]) -> int:
    """How many of the last records belong to the last packet, which may have more datagrams."""
    tail = starts[-_MOST_DATAGRAMS:]
    whole = [content[at : at + measure(content, at)] for at in tail]
    try:
        places, headers, _, _ = _datagrams(content[:FILE_HEADER] + b"".join(whole))
    except UnreadableError:
        return 0
    ends = FILE_HEADER + np.cumsum([len(record) for record in whole])
    return int((ends > places[_packet_numbers(headers).argmax()]).sum())


def _datagrams(content: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """The start, header and microseconds of each whole CSI datagram, and the file's faults."""
    if not recognises(content):
        raise UnreadableError(f"it is not {_KIND} capture")
    order, ticks = _PCAPS[content[:4]]
    starts, faults = records.walk(
        content, FILE_HEADER, RECORD_HEADER, lambda at: measure(content, at), _KIND
    )
    stamps = records.take(content, starts, RECORD_HEADER).view(order + "u4").astype(np.int64)
    link = _LINK_HEADERS.get(struct.unpack_from(order + "I", content, 20)[0] & 0xFFFF)
    none = UnreadableError("it is a pcap file without a whole Nexmon CSI packet")
    if link is None or not (long := stamps[:, 2] >= link + HEADER.itemsize).any():
        raise none
    starts, stamps = starts[long] + RECORD_HEADER + link, stamps[long]
    headers = records.fields(content, starts, HEADER)
    csi = (headers["ip"][:, 9] == _UDP) & (headers["magic"] == _MAGIC)
    # The datagram's own length counts, since some frames carry four more bytes after it.
    size = _IP_HEADER + headers["length"].astype(int)
    known = np.isin(size - HEADER.itemsize, 4 * BAND * np.array([1, 2, 4]))
    whole = csi & known & (link + size <= stamps[:, 2])
    if not whole.any():
        raise none
    if cut := (csi & ~whole).sum():
        faults.append(f"{cut} cut frames were left out")
    micros = stamps[:, 0] * 1_000_000 + stamps[:, 1] // ticks
    return starts[whole], headers[whole], micros[whole], faults


def _links(headers: np.ndarray) -> np.ndarray:
    """Each datagram's core and stream. Some routers write this field in the other byte order."""
    return np.asarray(headers["link"][:, 0] | headers["link"][:, 1])


def _packet_numbers(headers: np.ndarray) -> np.ndarray:
    """Which packet each datagram belongs to. A sequence number may be stuck, or sent again."""
    numbers, number, current, seen = [], -1, None, set[int]()
    marks = as_addresses(headers["transmitter"]), headers["sequence"], headers["length"]
    packets = zip(*(mark.tolist() for mark in marks), strict=True)
    for packet, link in zip(packets, (_links(headers) & 63).tolist(), strict=True):
        if packet != current or link in seen:
            number, current, seen = number + 1, packet, set()
        seen.add(link)
        numbers.append(number)
    return np.array(numbers)


def _spectra(content: bytes, starts: np.ndarray, header: np.ndarray) -> np.ndarray:
    """Amplitudes as `[datagrams, bins]`, from the lowest frequency."""
    if (chip := int(header["chip"])) not in _CHIPS:
        raise UnreadableError(
            f"its chip ({chip:#06x}) is none of bcm4339, bcm43455c0, bcm4358 and bcm4366c0"
        )
    payloads = records.take(content, starts, _IP_HEADER + int(header["length"]) - HEADER.itemsize)
    if not (bits := _CHIPS[chip]):
        return np.fft.fftshift(magnitudes(payloads.view("<i2")), axes=1)
    words, (mantissa, exponent) = payloads.view("<i4"), bits
    size = (1 << mantissa - 1) - 1  # each mantissa's top bit is its sign
    parts = np.stack([words >> exponent & size, words >> exponent + mantissa & size], axis=2)
    power = words << 32 - exponent >> 32 - exponent
    return np.fft.fftshift(np.ldexp(magnitudes(parts)[..., 0], power), axes=1)


def _occupied(levels: np.ndarray, empty: float) -> np.ndarray:
    """Mark the 20 MHz bands that each frame fills, from their levels, as `[packets, bands]`.

    The chip reports the whole channel that it listens on, however little of it a frame fills.
    """
    filled, quiet = np.ones(levels.shape, bool), levels < empty * levels.max(axis=1, keepdims=True)
    for width in (2, 1):
        inside = np.arange(levels.shape[1]) // width == levels.argmax(axis=1)[:, None] // width
        narrow = (inside | quiet).all(axis=1)
        filled[narrow] = inside[narrow]
    return filled
