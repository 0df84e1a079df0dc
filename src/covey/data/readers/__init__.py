"""Readers of captures, each a function from a file's bytes to a `Recording`."""

from collections.abc import Callable

from covey.data.readers import atheros, esp32, intel5300, nexmon, picoscenes
from covey.data.recording import Recording

READERS: dict[str, Callable[..., Recording]] = {
    "intel5300": intel5300.read,
    "picoscenes": picoscenes.read,
    "esp32": esp32.read,
    "nexmon": nexmon.read,
    "atheros": atheros.read,
}
"""By `data.format`. Each also takes `transmitter`, the address whose packets to use, and
`tuning`, if the bytes are one part of a stream."""
