"""Readings from lines of text as they arrive, such as a sensor's output on a pipe."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import TextIO

from covey.data.tables import headings
from covey.data.tables.headings import Heading, cells
from covey.data.tables.numbers import number
from covey.errors import CoveyError
from covey.filtering.broker import log
from covey.filtering.columns import Layout, as_options, positional
from covey.text import folded, undecodable

_NAME = "The standard input"
_LONGEST = 65_536  # characters in a line
_PATIENCE = 5  # lines without a header, after which a slow sensor's owner is told
_WARNING = (
    "%d lines so far were not all numbers, such as %.80r. If they are, set --decimal or --encoding."
)


def read(
    source: TextIO, layout: Layout, name: str, bare: bool = False
) -> tuple[tuple[str, ...], Iterator[list[float]]]:
    """The channels' names, and the readings. With a device column, only those of `name`.

    If `bare`, a line is one cell. A cell that is no number is a missing value, as are all of a line
    with cells too few or too many: one garbled line must neither stop a sensor nor pass for sound.
    """
    if layout.sheet:
        raise CoveyError("--sheet has no effect on the standard input.")
    lines, header = (
        _lines(source),
        not positional(layout) if layout.header is None else layout.header,
    )
    channels = layout.channels(header)
    with as_options():
        heading, begun = _heading(lines, layout, header, bare)
        places = [heading.place(it, _NAME) for it in [*channels, *filter(None, [layout.device])]]
    if layout.header is None and not header:
        layout.header_in(cells(begun[0], heading.delimiter), "the standard input")
    names = heading.names
    width = max(at + 1 for at, it in enumerate(names) if it)
    mark = _Mark(layout.settings(header).decimal, heading.delimiter, bare)
    is_own = lru_cache(1024)(lambda owner: folded(owner) == folded(name))

    def readings() -> Iterator[list[float]]:
        faults = 0
        for line in chain(begun, lines):
            row = cells(line, heading.delimiter)
            if not "".join(row).strip() or (header and _repeats(row, names)):
                continue
            fits = len(row) >= width and not "".join(row[len(names) :]).strip()
            if fits and layout.device and not is_own(owner := row[places[-1]]):
                if "\ufffd" not in owner:  # with bytes that are no text, it may be this device
                    continue
                fits = False
            values = [mark.read(row[at]) for at in places[: len(channels)]] if fits else [math.inf]
            if math.inf in values:
                faults += 1
                if faults.bit_count() == 1:  # ever more seldom
                    log.warning(_WARNING, faults, line)
            if fits or not layout.device:
                yield values if fits else [math.nan] * len(channels)

    return channels, readings()


class _Mark:
    """The decimal mark: the one that is stated, or else that of the first cell to show one."""

    def __init__(self, stated: str | None, delimiter: str, bare: bool) -> None:
        self._kind, self._doubt = stated, delimiter == ";"
        self._commas = bool(stated) or not bare  # a bare 20,5 may be two numbers

    def read(self, cell: str) -> float:
        """A cell's value: infinity if it is no number, or could be two."""
        if "," in cell and not self._commas:
            return math.inf
        if self._kind:
            return number(cell, self._kind)
        point, comma = number(cell), number(cell, "comma")
        if math.isinf(point) != math.isinf(comma):
            self._kind = "comma" if math.isinf(point) else "point"
            return min(point, comma)
        return math.inf if abs(point - comma) > 0 and ("," in cell or self._doubt) else point


def _heading(
    lines: Iterator[str], layout: Layout, header: bool, bare: bool
) -> tuple[Heading, list[str]]:
    """The heading, and the rows that were read to find it."""
    top, arguments = list[str](), (_NAME, layout.settings(header), layout.needed(header))
    for line in lines:
        top.append(line)
        if found := Heading(["1"], 0, "\t") if bare else headings.of_stream(top, *arguments):
            break
        if len(top) == _PATIENCE:
            log.warning("No row of the columns in --value has come yet. Line 1 is %.80r.", top[0])
    else:
        found = headings.of_lines(top, *arguments)
    return found, top[found.above :]


def _repeats(row: list[str], names: list[str]) -> bool:
    """Whether a row is the header again, as after a restart."""
    return row[0].strip() == names[0] and [it.strip() for it in row] == names


def _lines(source: TextIO) -> Iterator[str]:
    while line := _line(source):
        if len(line) == _LONGEST:
            raise CoveyError(f"{_NAME} has a line of over {_LONGEST:,} characters.")
        if line := line.lstrip("\ufeff").strip(" \r\n"):
            yield line


def _line(source: TextIO) -> str:
    try:
        return source.readline(_LONGEST)
    except UnicodeError:  # UTF-16 without its first mark fails, even where errors are replaced
        raise undecodable(_NAME, source.encoding, "Check --encoding.") from None
