"""From lines of delimited text to a table."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from covey.data.tables.body import table_of
from covey.data.tables.headings import HEADER_WITHIN, Heading, of_lines
from covey.data.tables.table import Table
from covey.errors import CoveyError
from covey.experiment.data_settings import Data


def read_text(text: str, name: str, settings: Data, needed: Sequence[str]) -> Table:
    """A whole file's table."""
    lines = io.StringIO(text, newline="")
    top = list(islice(lines, HEADER_WITHIN))
    heading = of_lines(top, name, settings, needed)
    return read_lines(chain(top[heading.above :], lines), heading, name, settings)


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
