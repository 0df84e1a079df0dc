"""Readings from lines of text as they arrive, such as a sensor's output on a pipe."""

import csv
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TextIO

from covey.data.tables.numbers import number
from covey.errors import CoveyError, listing
from covey.experiment.table_settings import plain_name
from covey.filtering.broker import log
from covey.filtering.columns import Layout, positional

_LONGEST = 65_536  # characters in a line


def read(
    source: TextIO, layout: Layout, name: str, bare: bool = False
) -> tuple[tuple[str, ...], Iterator[list[float]]]:
    """The channels' names, and the readings. With a device column, only those of `name`.

    If `bare`, a line is one cell. A cell that is no number is a missing value, as are all of a line
    with cells too few or too many: one garbled line must neither stop a sensor nor pass for sound.
    """
    if layout.sheet:
        raise CoveyError("--sheet has no effect on the standard input.")
    lines = _lines(source)
    first = next(lines, None)
    if first is None:
        raise CoveyError("The standard input is empty.")
    marks = "\t;| " if layout.decimal == "comma" else "\t;|, "
    delimiter: str | None = next((it for it in marks if it in first), None)
    if bare or [plain_name(first)] == [plain_name(it) for it in layout.needed(True)]:
        delimiter = None  # one column, which may have a comma or a space in it
    cells, header = _cells(first, delimiter), layout.header
    if header is None:
        header = not positional(layout) or layout.header_in(cells, "the standard input")
    channels = layout.channels(header)
    keys = [plain_name(it) if header else str(at + 1) for at, it in enumerate(cells)]
    places = []
    for column in [*channels, *filter(None, [layout.device])]:
        if keys.count(plain_name(column)) != 1:
            raise CoveyError(f"The first line must have one column {column!r}: {listing(keys)}.")
        places.append(keys.index(plain_name(column)))

    width = max(at + 1 for at, it in enumerate(cells) if it or at in places)

    def readings() -> Iterator[list[float]]:
        faults = 0
        for line in lines if header else chain([first], lines):
            row = _cells(line, delimiter)
            fits = len(row) >= width and not "".join(row[len(keys) :]).strip()
            if fits and layout.device and row[places[-1]].strip() != name:
                continue
            values = _values(row, places[: len(channels)], layout) if fits else [math.inf]
            if math.inf in values:
                faults += 1
                if faults.bit_count() == 1:  # ever more seldom
                    log.warning(
                        "%d lines so far were not all numbers, such as %.80r.", faults, line
                    )
            if fits or not layout.device:
                yield values if fits else [math.nan] * len(channels)

    return channels, readings()


def _values(row: Sequence[str], places: Sequence[int], layout: Layout) -> list[float]:
    # Without --decimal, 1,234 could be either: take it for no number.
    cells = [row[at] if layout.decimal or "," not in row[at] else "?!" for at in places]
    return [number(cell, layout.decimal or "point") for cell in cells]


def _lines(source: TextIO) -> Iterator[str]:
    while line := source.readline(_LONGEST):
        if len(line) == _LONGEST:
            raise CoveyError(f"The standard input has a line of over {_LONGEST:,} characters.")
        if line := line.lstrip("\ufeff").strip(" \r\n"):
            yield line


def _cells(line: str, delimiter: str | None) -> Sequence[str]:
    if delimiter is None:
        return [line.strip('"')]
    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter, skipinitialspace=True))
