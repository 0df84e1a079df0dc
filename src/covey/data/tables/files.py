"""The way in for every file of a table. Importing this imports pandas."""

from collections.abc import Sequence
from pathlib import Path

from covey import limits
from covey.data.tables.delimited import read_text
from covey.data.tables.endings import PARQUET, WORKBOOKS
from covey.data.tables.table import Table
from covey.data.tables.workbooks import read_parquet, read_workbook
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.text import decoded


def read_tables(path: Path, name: str, settings: Data, needed: Sequence[str]) -> list[Table]:
    """A file's table, or one for each chosen sheet.

    The header is the row with `needed`. Without a header, the columns are named from 1.
    """
    if not path.is_file():
        raise CoveyError(f"{name} is not a file.")
    if path.stat().st_size > limits.TABLE_BYTES:
        most = limits.size(limits.TABLE_BYTES)
        raise CoveyError(f"{name} is over {most}. Cut it into several files.")
    suffix = path.suffix.lower()
    try:
        if suffix in WORKBOOKS:
            return read_workbook(path, name, settings, needed)
        if suffix in PARQUET:
            return [read_parquet(path, name, settings)]
        text = decoded(path.read_bytes(), name, settings.encoding)
    except OSError as error:
        raise CoveyError(f"{name} cannot be read: {error.strerror or 'it is damaged'}.") from None
    return [read_text(text, name, settings, needed)]


def read_table(path: Path, name: str, settings: Data, needed: Sequence[str]) -> Table:
    """The same, for a file that must be one table."""
    table, *others = read_tables(path, name, settings, needed)
    if others:
        raise CoveyError(f"data.sheet must name just one sheet of {name}.")
    return table
