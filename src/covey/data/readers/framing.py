"""Cut a stream of bytes into parts that hold whole records, each of which a reader can read.

A stream may begin within a record, and may lose bytes. So the chain of records is picked up again
after damage, where a file with such damage is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from covey import limits
from covey.data.readers import atheros, esp32, intel5300, nexmon, picoscenes
from covey.errors import UnreadableError


class Framer(Protocol):
    """Holds what has come of a record until the rest does.

    Attributes:
        opening: What every part must begin with, such as a file's header.
    """

    opening: bytes

    def skip(self, head: bytes) -> None:
        """Learn the opening from a file's first bytes. What follows comes from later in it."""

    def take(self, content: bytes, pause: bool) -> tuple[bytes, int]:
        """The records that are now whole, and their number. In a `pause`, none is held back."""


@dataclass
class Chain:
    """Binary records, each of which states its length.

    Attributes:
        least: How many bytes of a record `measure` looks at.
        unfinished: How many of the last records cannot be read without the next.
    """

    least: int
    measure: Callable[[bytes, int], int]
    unfinished: Callable[[bytes, list[int]], int] = lambda _content, _starts: 0
    opening: bytes = b""
    _rest: bytes = b""
    _in_step: bool = False

    def skip(self, head: bytes) -> None:
        """There is no opening."""

    def take(self, content: bytes, pause: bool) -> tuple[bytes, int]:
        """A record counts if another follows it, or if it is the latest of a sound chain."""
        content = self.opening + self._rest + content
        spans, position, last = [], len(self.opening), len(content) - self.least
        while position <= last:
            end = position + self.measure(content, position)
            sound = position < end <= position + limits.STREAM_RECORD_BYTES
            if sound and end > last and (end > len(content) or not (self._in_step or pause)):
                break
            self._in_step = sound and (end > last or self.measure(content, end) > 0)
            if self._in_step:
                spans.append((position, end))
            position = end if self._in_step else position + 1
        held = 0 if pause or not spans else self.unfinished(content, [at for at, _ in spans])
        records = [content[start:end] for start, end in spans]
        count = len(records) - held
        self._rest = b"".join(records[count:]) + content[position:]
        return b"".join(records[:count]), count


class Pcap(Chain):
    """A chain after a header, which gives the byte order."""

    def __init__(self) -> None:
        super().__init__(nexmon.RECORD_HEADER, nexmon.measure, nexmon.unfinished)

    def skip(self, head: bytes) -> None:
        """Keep the header."""
        self.take(head[: nexmon.FILE_HEADER], pause=False)

    def take(self, content: bytes, pause: bool) -> tuple[bytes, int]:
        """Wait for the header first."""
        if not self.opening:
            self._rest += content
            if len(self._rest) < nexmon.FILE_HEADER:
                return b"", 0
            if not nexmon.recognises(self._rest):
                raise UnreadableError("it does not begin as a pcap file does")
            cut = nexmon.FILE_HEADER
            self.opening, content, self._rest = self._rest[:cut], self._rest[cut:], b""
        return super().take(content, pause)


class Rows:
    """An ESP32's rows, which end in a bracket."""

    def __init__(self) -> None:
        self.opening = self._rest = b""

    def skip(self, head: bytes) -> None:
        """Keep the header."""
        self.opening = esp32.header(head)

    def take(self, content: bytes, pause: bool) -> tuple[bytes, int]:
        """Everything up to the last bracket, boot messages and all."""
        rows, bracket, rest = (self._rest + content).rpartition(b"]")
        self._rest, self.opening = (
            rest[-limits.STREAM_RECORD_BYTES :],
            esp32.header(rows) or self.opening,
        )
        count = rows.count(b"CSI_DATA")
        return (rows + bracket if count else b""), count


FRAMERS: dict[str, Callable[[], Framer]] = {
    "intel5300": lambda: Chain(intel5300.LEAST, intel5300.measure, intel5300.unfinished),
    "picoscenes": lambda: Chain(picoscenes.LEAST, picoscenes.measure),
    "atheros": lambda: Chain(atheros.HEADER.itemsize, atheros.measure),
    "nexmon": Pcap,
    "esp32": Rows,
}
"""By `data.format`."""
