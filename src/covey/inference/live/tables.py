"""Decode a stream of text with a row for each reading: a wearable's, or amplitudes."""

import codecs
import logging
import re
from collections.abc import Iterator

import numpy as np

from covey import limits
from covey.data.content import as_reason
from covey.data.readers.formats import mistaken
from covey.data.recording import LARGEST
from covey.errors import CoveyError, UnreadableError
from covey.experiment.schema import Experiment
from covey.inference.live.columns import Columns
from covey.inference.live.fusing import Fuser
from covey.inference.live.timeline import Part

log = logging.getLogger("covey")

_MOST_FAULTS = 64  # failed readings of one part, after which the rest of it is given up


class Tables:
    """Leaves out the lines that are cut or garbled."""

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.signal
        self._columns, self._encoding = Columns(experiment), experiment.data.encoding or "utf-8"
        worn = experiment.data.wearable
        self._fuser = Fuser(experiment.signal, self._columns.channels) if worn else None
        self._origin: float | None = None
        self._rows = self._faults = 0
        self._warned = False
        self.trouble: str | None = None
        self.restart(b"")

    def restart(self, head: bytes) -> None:
        """A new file may or may not repeat the header. If it does, that is one more bad line."""
        self._text = codecs.getincrementaldecoder(self._encoding)("replace")
        self._rest, self._cut = "", False
        if self._origin is None:
            self._top: list[str] | None = []
        if head:
            self._find_header(self._lines(head), pause=True)
            self._rest, self._cut = "", True

    def feed(self, content: bytes, pause: bool = False) -> Iterator[Part]:
        """A line waits for its end, even through a pause: the writer may be within a number."""
        if self._origin is None and (reason := mistaken(content, "amplitudes")):
            raise UnreadableError(reason)
        lines, self._faults = self._find_header(self._lines(content), pause), 0
        for times, values in self._parsed(lines) if lines else ():
            filled = np.abs(values) < LARGEST
            # Sensors that share a table may each leave their columns blank in the others' rows.
            sound = np.isfinite(times) & (filled.any(1) if self._fuser else filled.all(1))
            values = np.where(filled, values, np.nan)
            if not sound.any():
                self.trouble = "its rows have blanks"
                continue
            self._origin = times[sound][0] if self._origin is None else self._origin
            self.trouble, part = None, (times[sound] - self._origin, values[sound])
            yield from self._fuser.add(*part) if self._fuser else [part]
            if self._fuser and (blank := self._fuser.blank_column()):
                self.trouble = f"its column {blank} is blank"
        if pause and self._fuser:
            yield from self._fuser.release(everything=True)

    def finish(self) -> Iterator[Part]:
        """The last line needs no end, as in a whole file."""
        self._rest += self._text.decode(b"", final=True) + "\n"
        return self.feed(b"", pause=True)

    def _lines(self, content: bytes) -> list[str]:
        *lines, rest = re.split(r"[\r\n]+", self._rest + self._text.decode(content))
        self._rest = rest[-limits.STREAM_RECORD_BYTES :]
        if self._cut and lines:
            lines, self._cut = lines[1:], False
        return [line.lstrip("\ufeff") for line in lines if line.strip(' \t,;|"\ufeff')]

    def _find_header(self, lines: list[str], pause: bool) -> list[str]:
        """The lines after the header, which is the first line that has the model's columns."""
        if self._top is None or not (lines or pause):
            return lines
        top = self._top + lines
        with as_reason():
            above = self._columns.learn(top, pause and len(top) > 1)
        self._top = top if above is None else None
        return [] if above is None else top[above:]

    def _parsed(self, lines: list[str]) -> Iterator[Part]:
        """Halve the lines until the bad ones stand alone. Each still takes up its time."""
        try:
            times, values = self._columns.parse(lines)
        except CoveyError as error:
            self.trouble, self._faults = str(error).removesuffix("."), self._faults + 1
            if len(lines) == 1 and self._columns.is_reordered(lines[0]):
                raise UnreadableError("its columns change their order") from None
            if len(lines) == 1 or self._faults > _MOST_FAULTS:
                self._rows += len(lines)
                if not self._warned:
                    log.warning("Lines that cannot be read are left out. The first: %s", error)
                self._warned = True
                return
            yield from self._parsed(lines[: len(lines) // 2])
            yield from self._parsed(lines[len(lines) // 2 :])
            return
        if not self._columns.timed:
            times = (self._rows + np.arange(len(lines))) / (self._columns.rate or 1)
        self._rows += len(lines)
        yield times, values
