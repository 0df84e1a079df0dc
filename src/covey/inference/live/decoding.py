"""From a stream's bytes to readings, through the readers that training used."""

import codecs
from collections.abc import Iterator
from typing import Protocol

from covey.data.readers import READERS
from covey.data.readers.formats import mistaken
from covey.data.readers.framing import FRAMERS
from covey.data.readers.tuning import Tuning
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.inference.live.timeline import Part

_TO_CHOOSE = 64  # records from which the commonest transmitter and set-up are taken
_TO_REFUSE = 1 << 18  # bytes without a record


class Decoder(Protocol):
    """Raises `UnreadableError` for a stream of another kind, and rides out damage.

    Attributes:
        trouble: Why the latest bytes gave no reading, if they gave none.
    """

    trouble: str | None

    def restart(self, head: bytes) -> None:
        """Expect a file's first byte, or if its `head` is given, any later one."""

    def feed(self, content: bytes, pause: bool = False) -> Iterator[Part]:
        """The readings that these bytes complete. In a `pause`, it waits for no more."""

    def finish(self) -> Iterator[Part]:
        """The readings that are left once the input has ended."""


def decoder_for(experiment: Experiment) -> Decoder:
    """What reads a stream in this experiment's format."""
    if experiment.data.format in FRAMERS:
        return Captures(experiment.data)
    if experiment.data.reader:
        raise CoveyError(
            "Your own reader takes a whole file at a time, so its stream cannot be watched. Use "
            "covey predict --windows on each finished file."
        )
    from covey.inference.live.tables import Tables

    return Tables(experiment)


class Captures:
    """Decodes Wi-Fi CSI."""

    def __init__(self, data: Data) -> None:
        self._data, self._tuning = data, Tuning(live=True)
        self.trouble: str | None = None
        self._refusal: str | None = None
        self._choosing = True
        self.restart(b"")

    def restart(self, head: bytes) -> None:
        """The clock and the set-up carry over, so that windows span a log's rotation."""
        self._framer, self._records, self._count = FRAMERS[self._data.format](), b"", 0
        self._unknown: bytes | None = b""
        encoding = self._data.format == "esp32" and self._data.encoding
        self._text = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
        if head := self._recoded(head):
            self._recognise(head)
            self._unknown = None
            self._framer.skip(head)

    def feed(self, content: bytes, pause: bool = False) -> Iterator[Part]:
        """After a pause, the set-up is chosen afresh."""
        self._recognise(content := self._recoded(content))
        records, count = self._framer.take(content, pause)
        self._records, self._count = self._records + records, self._count + count
        if count:
            self._unknown, self.trouble = None, self._refusal
        elif self._unknown is not None and len(self._unknown) > _TO_REFUSE:
            raise UnreadableError(f"it is not in the format {self._data.format!r}")
        elif content:
            self.trouble = self._refusal or f"it sends no whole {self._data.format} record"
        if self._count >= (_TO_CHOOSE if self._choosing and not pause else 1):
            yield from self._read()
        if pause:
            self._tuning.reopen()
            self._choosing = True

    def finish(self) -> Iterator[Part]:
        """A record states its length, so one that is cut short is left out."""
        return self.feed(b"", pause=True)

    def _read(self) -> Iterator[Part]:
        content, self._records, self._count = self._framer.opening + self._records, b"", 0
        try:
            found = READERS[self._data.format](content, self._data.transmitter, self._tuning)
        except UnreadableError as error:
            self.trouble = self._refusal = str(error)
            return
        self.trouble, self._refusal, self._choosing = None, None, False
        yield found.times + found.start, found.values

    def _recoded(self, content: bytes) -> bytes:
        return self._text.decode(content).encode() if self._text else content

    def _recognise(self, content: bytes) -> None:
        if self._unknown is not None and content:
            self._unknown += content
            if reason := mistaken(self._unknown, self._data.format):
                raise UnreadableError(reason)
