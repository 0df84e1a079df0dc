"""Read the serial logs of an ESP32, from ESP32-CSI-Tool or from Espressif's esp-csi.

A row is `CSI_DATA`, the packet's fields, and in brackets an imaginary and a real part for each
subcarrier. A serial line also carries boot messages and noise, so rows are picked out of the bytes.
The order of the subcarriers is in ESP-IDF's Wi-Fi guide, under "Wi-Fi Channel State Information".
"""

import re
from dataclasses import replace

import numpy as np

from covey.data.readers.clock import unwrap
from covey.data.readers.packets import Packets, magnitudes
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording
from covey.errors import UnreadableError

_RADIO = (
    "mac rssi rate sig_mode mcs bandwidth smoothing not_sounding aggregation stbc fec_coding sgi "
    "noise_floor ampdu_cnt channel secondary_channel local_timestamp ant sig_len rx_state"
)
# What each firmware prints between `CSI_DATA` and the brackets. No two print as many fields.
_FIRMWARES = (
    f"role {_RADIO} real_time_set real_timestamp len",  # ESP32-CSI-Tool
    f"id {_RADIO} len first_word",  # esp-csi
    "seq mac rssi rate noise_floor fft_gain agc_gain channel local_timestamp sig_len rx_format len "
    "first_word",  # esp-csi on the C5 and C6
)
_NEEDED = {"mac", "local_timestamp", "len"}
_SETUP = ("sig_mode", "rx_format", "bandwidth", "stbc", "channel", "secondary_channel", "ant")
_NUMBERS = ("local_timestamp", "len", "first_word", *_SETUP)

# ESP32-CSI-Tool's header has the word too, after `len`.
_START = re.compile(rb'CSI_DATA(?<!len.CSI_DATA)"? *[,;\t](?= *"?\w)')
_END = re.compile(rb"\](?:(?<=[ ,-]\d\])|(?<=[ ,-]\d\d\])|(?<=\d \]))")
_HEADER = re.compile(rb'(?i)\btype"? *[,;\t]([\w ",;\t]{20,1000})')
_ROW = re.compile(
    _START.pattern + rb'([-\w .:",;\t]{1,1000})\[ *((?:-?\d{1,5}+(?:[ ,]++|(?=\])))++)\]'
)
_SEPARATOR = re.compile(rb"[,;\t]")
_DECIMAL_COMMA, _QUOTED_COMMA = re.compile(rb"(\d),"), re.compile(rb'("\d+),(?=\d+")')
_MAC = re.compile(rb"[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}")
_INTEGER = re.compile(rb"-?\d{1,10}")
_BOOT = b"rst:0x"
_LEAP = 60_000_000  # microseconds; after 36 minutes of uptime a restart reads as a leap forward
_STEADY = 12  # rows on either side of a restart; stale packets come in shorter runs
_RESTART = 2_000_000  # microseconds that a restart is taken to last

_LEGACY = 128  # values in the legacy training field, which every packet begins with
# Its subcarriers, less the first above the centre, whose place holds one of four constant values.
_SUBCARRIERS = np.r_[-26:0, 2:27]


def recognises(content: bytes) -> bool:
    """Whether the file has a row of CSI near its start."""
    return _START.search(content, 0, 1 << 16) is not None


def read(content: bytes, transmitter: str | None = None, tuning: Tuning | None = None) -> Recording:
    """Return amplitudes as the board reports them, as those of one antenna pair."""
    columns, values, faults = _rows(content)
    tuning, ticks = tuning or Tuning(), columns["local_timestamp"]
    micros, restarts = (
        (tuning.unwrap(ticks), np.zeros(0, int))
        if tuning.live
        else _clock(content, ticks, columns["position"])
    )
    if len(restarts):
        faults.append(f"the board restarted ({len(restarts)}), for a time that is not known")
    packets = Packets(micros, faults, tuning)
    packets.keep_transmitter(columns["mac"], transmitter)
    setup = (columns[key] for key in (*_SETUP, "count") if key in columns)
    packets.keep_usual("that use another channel or kind of frame", *setup)

    text = b" ".join(values[row] for row in packets.rows)
    amplitudes = magnitudes(np.fromstring(text, np.int32, sep=" ").reshape(len(packets.rows), -1))
    if "secondary_channel" in columns:
        # Beside a second channel, the field runs from the lowest frequency; alone, from the centre.
        centre = _LEGACY // 4 * bool(columns["secondary_channel"][packets.rows[0]])
        amplitudes = amplitudes[:, (centre + _SUBCARRIERS) % (_LEGACY // 2)]
    else:  # the newer chips have many layouts, and write their null subcarriers as zeros
        spoilt = "first_word" in columns and columns["first_word"][packets.rows].any()
        if tuning.settle("first word", spoilt):
            amplitudes = amplitudes[:, 2:]
        amplitudes = amplitudes[:, tuning.settle("subcarriers", amplitudes.any(axis=0))]
    recording = packets.recording(amplitudes[:, None])
    if not len(restarts):
        return recording
    return replace(recording, timed_until=float(micros[restarts[0] - 1] - micros[0]) / 1e6)


def header(content: bytes) -> bytes:
    """The line that names the columns, if there is one."""
    found = _HEADER.search(content)
    return found[0] + b"\n" if found else b""


def _rows(content: bytes) -> tuple[dict[str, np.ndarray], list[bytes], list[str]]:
    """The sound rows' fields by name, their values as text, and the file's faults."""
    rows = [(row.start(), _cells(row[1]), row[2]) for row in _ROW.finditer(content)]
    if not rows:
        whole = "it holds no whole row of ESP32 CSI"
        raise UnreadableError(whole if recognises(content) else "it is not an ESP32 capture")
    names = _names(content, int(np.bincount([len(row[1]) for row in rows]).argmax()))
    keys = [key for key in _NUMBERS if key in names]
    places, mac, stated = [names.index(key) for key in keys], names.index("mac"), names.index("len")
    # ESP32-CSI-Tool states the length of all the training fields, and may print only the first.
    legacy = "secondary_channel" in names
    table, values = [], []
    for position, cells, text in rows:
        if len(cells) != len(names) or not _MAC.fullmatch(cells[mac]):
            continue
        if not all(_INTEGER.fullmatch(cells[place]) for place in places):
            continue
        text = text.replace(b",", b" ")
        count = len(text.split())
        fits = count == int(cells[stated]) or (legacy and count == _LEGACY)
        if fits and count % 2 == 0 and count >= _LEGACY * legacy:
            address = int(cells[mac].replace(b":", b""), 16)
            table.append([position, count, address, *(int(cells[place]) for place in places)])
            values.append(text)
    if not table:
        raise UnreadableError("all of its rows are cut or garbled")
    columns = dict(zip(["position", "count", "mac", *keys], np.array(table).T, strict=True))
    lost = max(len(_START.findall(content)), len(_END.findall(content))) - len(table)
    return columns, values, [f"{lost} cut or garbled rows were left out"] * bool(lost)


def _cells(text: bytes) -> list[bytes]:
    """The cells before the last, which is the values' own."""
    if b'",' in text or b";" in text or b"\t" in text:  # a spreadsheet may write decimal commas
        spelling = _QUOTED_COMMA if text.rstrip(b'" ').endswith(b",") else _DECIMAL_COMMA
        text = spelling.sub(rb"\1.", text)
    return _SEPARATOR.split(text.translate(None, b'" '))[:-1]


def _names(content: bytes, count: int) -> list[str]:
    """The names of a row's fields: the header's, or else those of the firmware with as many."""
    if found := _HEADER.search(content):
        names = [cell.decode().lower() for cell in _cells(found[1])][:count]
        if len(names) == count and set(names) >= _NEEDED:
            return names
    for firmware in _FIRMWARES:
        if len(names := firmware.split()) == count:
            return names
    raise UnreadableError(
        f"its rows have {count + 2} columns, unlike ESP32-CSI-Tool's and esp-csi's; give it a "
        "header that begins with type and names mac, local_timestamp and len"
    )


def _clock(
    content: bytes, ticks: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds that run on through a restart, and the first row after each restart."""
    steps = np.diff(unwrap(ticks), prepend=0)
    boots = [boot.start() for boot in re.finditer(_BOOT, content)]
    after = np.unique(np.searchsorted(positions, boots))
    after = after[(after > 0) & (after < len(ticks))]
    restarts = after[ticks[after] % 2**32 < ticks[after - 1] % 2**32]
    restarts = np.union1d(restarts, _unannounced(steps, ticks % 2**32))
    steps[restarts] = _RESTART + ticks[restarts] % 2**32
    return np.cumsum(steps), restarts


def _unannounced(steps: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Restarts in a log without boot messages: the clock falls, not by a wrap, and stays down."""
    falls = np.flatnonzero((np.diff(ticks) < 0) & ((steps[1:] < 0) | (steps[1:] > _LEAP))) + 1
    lasting = [
        row
        for row in falls[(falls >= _STEADY) & (falls <= len(ticks) - _STEADY)]
        if ticks[row : row + _STEADY].max() < ticks[row - _STEADY : row].min()
    ]
    return np.array(lasting, int)
