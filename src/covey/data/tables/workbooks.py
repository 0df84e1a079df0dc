"""From a workbook's sheets, or a Parquet file, to tables."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from covey import limits
from covey.data.archives import check_workbook
from covey.data.tables.body import table_of, too_many_cells
from covey.data.tables.headings import of_rows
from covey.data.tables.table import Table, as_text, from_frame
from covey.errors import CoveyError, DamagedTableError, listing
from covey.experiment.data_settings import Data
from covey.text import plain_name


def read_workbook(path: Path, name: str, settings: Data, needed: Sequence[str]) -> list[Table]:
    """The sheets that `data.sheet` names, or else the one that has the `needed` columns."""
    sheets = _sheets(path, name, settings)
    tables, faults = [], []
    for sheet, rows in sheets.items():
        title = f"{name} (sheet {sheet})" if len(sheets) > 1 else name
        try:
            heading = of_rows(rows, title, settings, needed)
        except CoveyError as error:
            faults.append((len(rows), error))
            continue
        below = enumerate(rows[heading.above :], heading.above + 1)
        tables.append(replace(table_of(below, heading, title, settings), sheet=sheet))
    if faults and (settings.sheet or not tables):
        raise max(faults, key=lambda fault: fault[0])[1]
    if len(tables) > 1 and not settings.sheet:
        names = listing(table.sheet for table in tables)
        raise CoveyError(f"{name} has several sheets that fit: {names}. Choose with data.sheet.")
    return tables


def read_parquet(path: Path, name: str, settings: Data) -> Table:
    """The columns that hold one value in each cell."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > limits.TABLE_CELLS:
                raise too_many_cells(name)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > limits.WORKBOOK_BYTES:
                raise CoveyError(
                    f"{name} unpacks to over {limits.size(limits.WORKBOOK_BYTES)}. Split it."
                )
            flat = [it.name for it in file.schema_arrow if not pyarrow.types.is_nested(it.type)]
            frame = file.read(flat, use_pandas_metadata=True).to_pandas()
    except (pyarrow.ArrowException, ValueError) as error:
        raise DamagedTableError(f"{name} cannot be read as Parquet: {_brief(error)}.") from None
    return from_frame(frame, name, settings)


def _sheets(path: Path, name: str, settings: Data) -> dict[str, list[list[str]]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_workbook(archive, name)
        with pd.ExcelFile(path, engine="calamine") as book:
            names = {plain_name(sheet): sheet for sheet in book.sheet_names}
            for sheet in settings.sheet or ():
                if plain_name(sheet) not in names:
                    raise CoveyError(
                        f"data.sheet: {name} has no {sheet!r}, only {listing(book.sheet_names)}."
                    )
            chosen = [names[plain_name(it)] for it in settings.sheet or ()] or book.sheet_names
            frames = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    except (CoveyError, OSError):
        raise
    except Exception as error:  # the parser's errors share no narrower base
        raise DamagedTableError(f"{name} cannot be read as a workbook: {_brief(error)}.") from None
    return {
        sheet: [[_as_cell(cell, settings) for cell in row] for row in frame.to_numpy().tolist()]
        for sheet, frame in frames.items()
    }


def _as_cell(value: Any, settings: Data) -> str:
    """A workbook's number, spelled as the numbers that it stores as text are said to be."""
    text = as_text(value)
    comma = settings.decimal == "comma" and isinstance(value, float)
    return text.replace(".", ",") if comma else text


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:120].rstrip(".")
