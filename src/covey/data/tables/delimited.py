"""From lines of delimited text to a table."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from covey import limits
from covey.data.tables.body import table_of, table_of_cells
from covey.data.tables.headings import HEADER_WITHIN, Heading, of_lines
from covey.data.tables.table import Table
from covey.errors import CoveyError
from covey.experiment.data_settings import Data


def read_text(text: str, name: str, settings: Data, needed: Sequence[str]) -> Table:
    """A whole file's table."""
    lines = io.StringIO(text, newline="")
    top = list(islice(lines, HEADER_WITHIN))
    heading = of_lines(top, name, settings, needed)
    cells = _regular(text[sum(map(len, top[: heading.above])) :], heading)
    if cells and (table := table_of_cells(cells, heading, name, settings)):
        return table
    return read_lines(chain(top[heading.above :], lines), heading, name, settings)


def _regular(body: str, heading: Heading) -> list[str] | None:
    """Every cell at once, if no row needs a look of its own, as when a program wrote them."""
    delimiter, width = heading.delimiter, len(heading.names)
    body = body.replace("\r\n", "\n").removesuffix("\n")
    if not body or body[0] == " " or any(it in body for it in ('"', "\r", "\n ", f"{delimiter} ")):
        return None
    raw = np.frombuffer(f"{body}\n".encode(errors="replace"), np.uint8)
    places = np.flatnonzero((raw == ord(delimiter)) | (raw == ord("\n")))
    if len(places) % width or len(places) > limits.TABLE_CELLS or not delimiter.isascii():
        return None
    ends = (raw[places] == ord("\n")).reshape(-1, width)
    longest = np.diff(places, prepend=0).max()
    if ends[:, :-1].any() or not ends[:, -1].all() or longest >= csv.field_size_limit():
        return None
    return body.replace("\n", delimiter).split(delimiter)


def read_lines(lines: Iterable[str], heading: Heading, name: str, settings: Data) -> Table:
    """The table of the lines below a heading."""
    delimiter, above = heading.delimiter, heading.above
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    def rows() -> Iterator[tuple[int, list[str]]]:
        line = above + 1
        for row in reader:
            # A stray quote would swallow the rows below it without a word.
            if above + reader.line_num > line and any(
                cell.count(delimiter) >= len(heading.names) - 1 and ("\n" in cell or "\r" in cell)
                for cell in row
            ):
                raise csv.Error(f"a quote on line {line} is not closed")
            yield line, row
            line = above + reader.line_num + 1

    try:
        return table_of(rows(), heading, name, settings)
    except csv.Error as error:
        raise CoveyError(f"{name} is not valid CSV: {error}. Look for a stray quote.") from None
