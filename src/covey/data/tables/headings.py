"""Find where a table begins, and what sets its cells apart. Files and streams share this."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from covey.data.tables.numbers import number
from covey.errors import CoveyError, MissingColumnError, listing
from covey.experiment.data_settings import Data
from covey.text import plain_name, undecodable

HEADER_WITHIN = 100  # lines

_DELIMITERS = "\t,;|"  # a tab comes first, so that a lone column may have decimal commas
_WRAPPED = 50  # lines of one header, whose names a spreadsheet has broken
_LONGEST = 100_000  # characters that are looked at in a line
_DIGIT = re.compile(r"\d")
_COMMA_NUMBERS = re.compile(r"(?:[-+]?\d++(?:,\d+)?+(?:[eE][-+]?\d+)?+(?: +|$))++")
_OPEN_QUOTE = re.compile(r'(?:^|[\t,;|]) *+"(?:[^"]++|"")*+$')
_WIDE = re.compile(r"(?:[^\0]\0){4}")  # UTF-16, in a stream that was read as something else

Row = Sequence[str]


@dataclass(frozen=True)
class Heading:
    """The columns' names, which are numbers from 1 without a header, and the lines above row 1."""

    names: list[str]
    above: int
    delimiter: str = ""

    def place(self, column: str, table: str) -> int:
        """Where the one column of this name is, in any letter case."""
        if not (places := self.places.get(plain_name(column))):
            raise _lacking(table, column, self.names)
        if (count := len(places)) > 1:
            raise CoveyError(f"{table} has {count} columns named {column!r}. Rename all but one.")
        return places[0]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """The columns with each plain name."""
        found: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            found.setdefault(plain_name(name), []).append(at)
        return found


def of_lines(top: Sequence[str], name: str, settings: Data, needed: Sequence[str]) -> Heading:
    """The heading in the first lines of a text. The header is the line with `needed`."""
    top = [line[:_LONGEST].lstrip("\ufeff") for line in top[:HEADER_WITHIN]]
    if top and _WIDE.search(top[0]):
        raise undecodable(name, settings.encoding)
    if not (needed and settings.header):
        delimiter = delimiter_of(top, settings.decimal)
        found = of_rows([cells(line, delimiter) for line in top], name, settings, ())
        return Heading(found.names, found.above, delimiter)
    keys = [plain_name(it) for it in (*needed, *(settings.rename or ()))]
    texts = [_whole(top, at) for at in range(len(top))]
    # Most lines are readings, and need not be taken apart to see that they name no column.
    likely = [it for it in texts if any(map(plain_name(it[0]).__contains__, keys))]
    for delimiters in (_DELIMITERS, " "):
        if delimiters != " " or delimiter_of(top, settings.decimal) == " ":
            with suppress(CoveyError):
                return _named(likely, delimiters, name, settings, needed)
    return _named(texts, _DELIMITERS, name, settings, needed)


def of_stream(
    top: Sequence[str], name: str, settings: Data, needed: Sequence[str]
) -> Heading | None:
    """The same, or `None` until a row of readings has come: the lines so far may be a title."""
    try:
        found = of_lines(top, name, settings, needed)
    except CoveyError:
        if len(top) < HEADER_WITHIN:
            return None
        raise
    rows = (cells(line, found.delimiter) for line in top[found.above :])
    begun = any(_is_number(cell) for row in rows for cell in row)
    return found if begun or len(top) >= HEADER_WITHIN else None


def of_rows(top: Sequence[Row], name: str, settings: Data, needed: Sequence[str]) -> Heading:
    """The same, in rows that are cut into cells already."""
    top = top[:HEADER_WITHIN]
    if needed and settings.header:
        rows = [renamed(row, settings) for row in top]
        at = _with_names(rows, needed, name)
        return Heading(rows[at], at + 1)
    at = _first_row(top, name)
    if settings.header:
        return Heading(renamed(top[at], settings), at + 1)
    return Heading([str(place + 1) for place in range(max(map(_extent, top[at:])))], at)


def delimiter_of(lines: Sequence[str], decimal: str | None) -> str:
    """Where there is no name to go by. A comma counts last, as it may be a decimal mark.

    >>> [delimiter_of([it], None) for it in ("1,5;2", "1,5 2", "1,5", "1, 5")]
    [';', ' ', ',', ',']
    """
    lines = [line.strip(" \r\n") for line in lines if _DIGIT.search(line)][-9:]

    def parts(line: str, delimiter: str) -> bool:
        if delimiter == "," and (decimal == "comma" or " " in line):
            return "," in line and not _COMMA_NUMBERS.fullmatch(line)
        return delimiter in line

    usual = (it for it in "\t;|, " if 2 * sum(parts(line, it) for line in lines) > len(lines))
    last = (it for it in "\t;|, " if lines and parts(lines[-1], it))
    return next(usual, None) or next(last, "\t")


def cells(line: str, delimiter: str) -> list[str]:
    """One line's cells."""
    text = line.rstrip("\r\n").replace("\r", " ").replace("\n", " ")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def renamed(header: Iterable[str], settings: Data) -> list[str]:
    """A header, after `data.rename`."""
    new = {plain_name(old): name for old, name in (settings.rename or {}).items()}
    return [(new and new.get(plain_name(cell))) or cell.strip() for cell in header]


def _lacking(name: str, column: str, header: Row) -> CoveyError:
    seen = listing((repr(cell[:30]) for cell in header if cell), 20)
    return MissingColumnError(
        f"{name} has no column {column!r}; it has {seen}. Change the setting that names it, or "
        "map the file's name to it in data.rename."
    )


def is_word(cell: str) -> bool:
    """Whether a cell is neither blank nor a number, with either decimal mark."""
    return math.isinf(number(cell)) and math.isinf(number(cell, "comma"))


def _is_number(cell: str) -> bool:
    return bool(_DIGIT.search(cell)) and not is_word(cell)


def _whole(lines: Sequence[str], at: int) -> tuple[str, int]:
    """A line with those that its quotes run on into, and the number of the last of them."""
    if not _OPEN_QUOTE.search(lines[at]):
        return lines[at], at + 1
    quotes = accumulate(line.count('"') for line in lines[at : at + _WRAPPED])
    end = next((end for end, count in enumerate(quotes, at + 1) if count % 2 == 0), at + 1)
    return "".join(lines[at:end])[:_LONGEST], end


def _named(
    texts: list[tuple[str, int]], delimiters: str, name: str, settings: Data, needed: Sequence[str]
) -> Heading:
    each = [
        Heading(renamed(cells(text, it), settings), end, it)
        for text, end in texts
        for it in delimiters
    ]
    return each[_with_names([it.names for it in each], needed, name)]


def _with_names(rows: Sequence[Row], needed: Sequence[str], name: str) -> int:
    """The widest row that names every needed column, since a title may name one too."""
    keys = [{plain_name(cell) for cell in row} - {""} for row in rows]
    if not any(keys):
        raise MissingColumnError(f"{name} is empty.")
    wanted = set(map(plain_name, needed))
    best = max(range(len(rows)), key=lambda at: (len(wanted & keys[at]), len(keys[at])))
    for column in needed:
        if plain_name(column) not in keys[best]:
            raise _lacking(name, column, rows[best])
    return best


def _first_row(rows: Sequence[Row], name: str) -> int:
    """The first row of readings, or the header above it, which is as wide as they are."""
    if not (filled := [at for at, row in enumerate(rows) if _extent(row)]):
        raise MissingColumnError(f"{name} is empty.")
    last = max((rows[at] for at in reversed(filled[-3:])), key=_extent)
    numeric = [at for at, it in enumerate(last) if _is_number(it)]

    def has_readings(row: Row) -> bool:
        own = [row[at] for at in numeric if at < len(row)]
        words = sum(map(is_word, own))
        return sum(map(_is_number, own)) > words if words else bool("".join(own).strip())

    first = next((at for at in filled if has_readings(rows[at])), filled[0])
    widest = max(map(len, rows[first:]))
    for at in reversed([at for at in filled if at < first]):
        # An index may have no name, so the first cell need not be filled.
        full = sum(bool(cell.strip()) for cell in rows[at][1:]) >= _extent(last) - 1
        if not full or _extent(rows[at]) > widest:
            break
        first = at
        if not any(map(_is_number, rows[at])):  # or else it may be a row with a slip in it
            break
    return first


def _extent(row: Row) -> int:
    """How many cells there are up to the last filled one."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)
