"""Decode a stream of text with a row for each reading: a wearable's, or amplitudes."""

import codecs
import logging
import re
from collections.abc import Iterator

import numpy as np

from covey.data.readers.formats import mistaken
from covey.data.readers.framing import LONGEST_RECORD
from covey.data.recording import Recording
from covey.data.wearables.fusion import fuse
from covey.errors import CoveyError, UnreadableError
from covey.experiment.schema import Experiment
from covey.experiment.signal_settings import Signal
from covey.inference.live.columns import Columns
from covey.inference.live.timeline import Part

log = logging.getLogger("covey")

_HEADER_WITHIN = 100  # lines
_MOST_FAULTS = 64  # failed readings of one part, after which the rest of it is given up
_LARGEST = 1e18  # whose square is still a float32
_CONTEXT, _MOST_HELD = 128, 1 << 16  # rows


class Tables:
    """Leaves out the lines that are cut or garbled."""

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.signal
        self._columns, self._encoding = Columns(experiment), experiment.data.encoding or "utf-8"
        self._fuser = _Fuser(experiment.signal) if experiment.data.wearable else None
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
        """A last line without its end may be cut short, so it is never read."""
        if self._origin is None and (reason := mistaken(content, "amplitudes")):
            raise UnreadableError(reason)
        lines, self._faults = self._find_header(self._lines(content), pause), 0
        for times, values in self._parsed(lines) if lines else ():
            sound = np.isfinite(times) & (np.abs(values) < _LARGEST).all(1)
            if not sound.any():
                self.trouble = "its rows have blanks"
                continue
            self._origin = times[sound][0] if self._origin is None else self._origin
            self.trouble, part = None, (times[sound] - self._origin, values[sound])
            yield from self._fuser.add(*part) if self._fuser else [part]
        if pause and self._fuser:
            yield from self._fuser.release(everything=True)

    def _lines(self, content: bytes) -> list[str]:
        *lines, rest = re.split(r"[\r\n]+", self._rest + self._text.decode(content))
        self._rest = rest[-LONGEST_RECORD:]
        if self._cut and lines:
            lines, self._cut = lines[1:], False
        return [line for line in lines if line.strip(" \t,;")]

    def _find_header(self, lines: list[str], pause: bool) -> list[str]:
        """The lines after the header, which is the first line that has the model's columns."""
        if self._top is None or not (lines or pause):
            return lines
        top, headed, reasons = self._top + lines, self._columns.headed, []
        for at in range(min(len(top) - 1, _HEADER_WITHIN)):
            try:
                self._columns.learn(top[at], top[at + 1])
            except CoveyError as error:
                reasons.append(str(error).removesuffix("."))
                continue
            self._top = None
            return top[at + headed :]
        if reasons and (pause or len(top) > _HEADER_WITHIN):
            raise UnreadableError(reasons[0])
        self._top = top
        return []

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


class _Fuser:
    """Spreads repeated stamps and smooths a fast sensor, as training did.

    Both look a little ahead and behind, so the latest rows wait, and earlier ones are kept.
    """

    def __init__(self, signal: Signal) -> None:
        self._signal, self._sent, self._begun = signal, 0, False
        self._rows: Part | None = None

    def add(self, times: np.ndarray, values: np.ndarray) -> Iterator[Part]:
        backwards = np.flatnonzero(np.diff(times) < 0) + 1
        for run in zip(np.split(times, backwards), np.split(values, backwards), strict=True):
            if self._rows and (run[0][0] < self._rows[0][-1] or len(self._rows[0]) > _MOST_HELD):
                yield from self.release(everything=True)
            old = self._rows or (run[0][:0], run[1][:0])
            self._rows = np.concatenate([old[0], run[0]]), np.concatenate([old[1], run[1]])
        if self._rows and len(self._rows[0]) >= _CONTEXT:
            yield from self.release(everything=False)

    def release(self, everything: bool) -> Iterator[Part]:
        if not self._rows:
            return
        times, values = self._rows
        settled = times[times <= times[-1] - 1 / self._signal.rate]
        end = (
            len(times) if everything else int(np.searchsorted(times, settled.max(initial=-np.inf)))
        )
        if end > self._sent:
            yield self._fused(times, values, slice(self._sent, end))
            self._sent = end
        first = int(np.searchsorted(times, times[max(0, self._sent - _CONTEXT)]))
        self._rows = None if everything else (times[first:], values[first:])
        self._sent = 0 if everything else self._sent - first

    def _fused(self, times: np.ndarray, values: np.ndarray, rows: slice) -> Part:
        try:
            if times[-1] > times[0]:
                fused = fuse({"": Recording(times, values)}, self._signal)
                self._begun, times, values = True, fused.times + times[0], fused.values
        except UnreadableError:
            if not self._begun and len(times) >= _CONTEXT:  # such as times in the wrong unit
                raise
        return times[rows], values[rows]
