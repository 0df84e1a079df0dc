"""From the rows below a header to a table, less the rows that hold no data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from covey import limits
from covey.data.tables.headings import Heading, renamed
from covey.data.tables.table import Table
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.text import plain_name

_TOTALS = {"total", "totals", "grandtotal", "sum"}
_MOST_FOOTERS = 10


def table_of(
    rows: Iterable[tuple[int, Sequence[str]]], heading: Heading, name: str, settings: Data
) -> Table:
    """Each row comes with its number."""
    header, width = heading.names, len(heading.names)
    numbers, unfilled, lone = list[int](), [], set()
    kept: list[str] = []  # flat: a list for each row would keep the garbage collector busy
    first = _first_names(heading, settings)
    names, most = list(map(plain_name, header)), limits.TABLE_CELLS
    for number, row in rows:
        if not "".join(row).strip().strip(",;"):
            unfilled += [number] * (len(row) >= width)
            continue
        if len(row) != width:
            if len(row) == 1:
                lone.add(number)
            row = _fitted(row, width, f"{name}, line {number}")
        if row[0][:1] > "9" and plain_name(lead := row[0].lstrip("\ufeff")) in first:
            again = renamed([lead, *row[1:]], settings)
            if list(map(plain_name, again)) == names:  # exports that were joined end to end
                continue
        numbers.append(number)
        kept += row
        if len(kept) > most:
            raise too_many_cells(name)
    if not kept:
        raise CoveyError(f"{name} has a header but no rows.")
    table = _without_footers(kept, numbers, lone, heading, name, settings)
    return replace(table, unfilled=unfilled)


def table_of_cells(cells: list[str], heading: Heading, name: str, settings: Data) -> Table | None:
    """The same from whole rows end to end, unless one might be blank or the header again."""
    width, first = len(heading.names), _first_names(heading, settings)
    leads = {it for it in cells[::width] if not "0" <= it < ":"}
    for lead in leads:
        if not lead.strip().strip(",;").strip() or plain_name(lead.lstrip("\ufeff")) in first:
            return None
    numbers = list(range(heading.above + 1, heading.above + 1 + len(cells) // width))
    return _without_footers(cells, numbers, set(), heading, name, settings)


def _first_names(heading: Heading, settings: Data) -> set[str]:
    """What a header may begin with."""
    return {plain_name(it) for it in [heading.names[0], *(settings.rename or ())]} - {""}


def _without_footers(
    kept: list[str], numbers: list[int], lone: set[int], heading: Heading, name: str, settings: Data
) -> Table:
    width = len(heading.names)
    for _ in range(min(_MOST_FOOTERS, len(numbers) - 1)):
        if not _ends_in_footer(kept, width, numbers[-1] in lone):
            break
        del kept[-width:], numbers[-1]
    cells = pd.DataFrame(np.array(kept, object).reshape(-1, width), np.array(numbers), dtype=object)
    return Table(name, heading.names, cells, settings, heading.delimiter or None)


def too_many_cells(name: str) -> CoveyError:
    """The error for a table that is past the limit."""
    return CoveyError(f"{name} has over {limits.TABLE_CELLS:,} cells. Cut it into several files.")


def _fitted(row: Sequence[str], width: int, where: str) -> list[str]:
    if "".join(row[width:]).strip():
        raise CoveyError(
            f"{where}: it has {len(row)} cells but the header has {width}. Put quotes around a "
            "value that holds the separator, such as a decimal comma."
        )
    return [*row[:width], *[""] * (width - len(row))]


def _ends_in_footer(cells: list[str], width: int, lone: bool) -> bool:
    """Whether the last row is one of totals, or a note, which begins as no row above it does."""
    place, word = next((at, it) for at, it in enumerate(cells[-width:]) if it.strip())
    note = lone and not word.strip()[0].isdigit()
    totals = plain_name(word).rstrip(":") in _TOTALS
    return (note or totals) and word not in cells[place:-width:width]
