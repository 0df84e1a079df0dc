"""Tell what a file is when the reader that was asked for cannot read it."""

import struct

from covey.data.readers import atheros, esp32, intel5300, nexmon, picoscenes

# The surest signs come first.
_READABLE = {
    "picoscenes": ("a PicoScenes capture", picoscenes.recognises),
    "nexmon": ("a pcap file, as Nexmon writes", nexmon.recognises),
    "intel5300": ("an Intel 5300 capture", intel5300.recognises),
    "atheros": ("an Atheros capture", atheros.recognises),
    "esp32": ("an ESP32 capture", esp32.recognises),
}
_PACKED = "a compressed file; unpack it"
_OPENINGS = {
    b"\x0a\x0d\x0d\x0a": "a pcapng file; convert it with `editcap -F pcap`",
    b"MATLAB ": "a MATLAB file, which Covey cannot read; save its amplitudes as .npy or CSV",
    b"\x89HDF": "an HDF5 file, which Covey cannot read; save its amplitudes as .npy or CSV",
    b"\x1f\x8b\x08": _PACKED,
    b"\xfd7zXZ": _PACKED,
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}
_AMPLITUDES = {
    b"\x93NUMPY": "a NumPy array",
    b"PK\x03\x04": "a .npz file, a workbook or another zip file",
    b"PAR1": "a Parquet table",
}
_ESP32_IN_UTF16 = "CSI_DATA".encode("utf-16-le")[:-1]  # as Windows PowerShell saves a log
_FEITCSI = struct.Struct("<I42xBB4xI")  # bytes of CSI, receivers, streams, subcarriers
_TABLE_BYTES = frozenset(b"0123456789.,;-+eE \t\r\n")


def mistaken(content: bytes, asked: str) -> str | None:
    """What the file seems to be, in words for the user, if that is not the format `asked`."""
    for name, (what, recognises) in _READABLE.items():
        if recognises(content):
            return None if name == asked else _other(what, name)
    for opening, what in _OPENINGS.items():
        if content.startswith(opening):
            return f"it seems to be {what}"
    if asked == "esp32" and _ESP32_IN_UTF16 in content[: 1 << 16]:
        return 'it is not UTF-8 text; save it as that, or set data.encoding, such as "utf-16"'
    if len(content) >= _FEITCSI.size:
        size, receivers, streams, subcarriers = _FEITCSI.unpack_from(content)
        if size and size == 4 * receivers * streams * subcarriers:
            return "it seems to be a FeitCSI capture, which Covey cannot read"
    if asked == "amplitudes":
        return None
    for opening, what in _AMPLITUDES.items():
        if content.startswith(opening):
            return _other(what, "amplitudes")
    below_header = content[: 1 << 16].partition(b"\n")[2]
    if below_header.strip() and set(below_header) <= _TABLE_BYTES:
        return _other("a table of numbers", "amplitudes")
    return None


def _other(what: str, name: str) -> str:
    return f"it seems to be {what}, for which data.format is {name!r}"
