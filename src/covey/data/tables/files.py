"""From a file to its cells. Nothing here knows what a column means."""

import csv
import io
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import CoveyError, listing
from covey.experiment.data_settings import Data
from covey.experiment.table_settings import plain_name

TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
LARGEST_FILE = 256 << 20
LARGEST_UNPACKED = 1 << 30
MOST_CELLS = 50_000_000

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100  # lines

Row = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class Table:
    """A header, and the cells below it. The cells' index is their line or row number."""

    name: str
    header: list[str]
    cells: Any
    settings: Data
    delimiter: str | None = None
    sheet: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def has(self, name: str) -> bool:
        """Whether there is such a column, in any letter case."""
        return plain_name(name) in self._keys

    def column(self, name: str) -> Any:
        """One column's cells: text, or typed values if the file has types."""
        if (count := self._keys.count(plain_name(name))) > 1:
            raise CoveyError(f"{self.name} has {count} columns named {name!r}. Rename all but one.")
        if not count:
            raise CoveyError(_lacking(self.name, name, self.header))
        return self.cells.iloc[:, self._keys.index(plain_name(name))]

    def distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the column's different values, and those values as text."""
        codes, values = pd.factorize(self.column(name), use_na_sentinel=False)
        return codes, [_as_text(value) for value in values.tolist()]

    def text(self, name: str) -> np.ndarray:
        """One column as text."""
        codes, values = self.distinct(name)
        return np.array(values, object)[codes]

    def select(self, rows: np.ndarray) -> "Table":
        """The rows that a mask marks."""
        return replace(self, cells=self.cells[rows])

    def fault(self, name: str, rows: np.ndarray, why: str) -> CoveyError:
        """An error about the first of the marked cells of a column."""
        row = int(np.argmax(rows))
        where = f"{'line' if self.delimiter else 'row'} {self.cells.index[row]}"
        value = _as_text(self.column(name).iloc[row])[:60]
        return CoveyError(f"{self.name}, {where}: {name} is {value!r}, {why}")

    @cached_property
    def _keys(self) -> list[str]:
        return [plain_name(name) for name in self.header]


def read_tables(path: Path, name: str, settings: Data, needed: Sequence[str]) -> list[Table]:
    """A file's table, or one for each chosen sheet.

    The header is the row with `needed`. Without a header, the columns are named from 1.
    """
    if not path.is_file():
        raise CoveyError(f"{name} is not a file.")
    if path.stat().st_size > LARGEST_FILE:
        raise CoveyError(f"{name} is over {LARGEST_FILE >> 20} MB. Cut it into several files.")
    suffix = path.suffix.lower()
    try:
        if suffix in WORKBOOKS:
            return _workbook(path, name, settings, needed)
        if suffix in PARQUET:
            return [from_frame(_parquet(path, name), name, settings)]
        return [_text(path.read_bytes(), name, settings, needed)]
    except OSError as error:
        raise CoveyError(f"{name} cannot be read: {error.strerror or 'it is damaged'}.") from None


def from_frame(frame: Any, name: str, settings: Data) -> Table:
    """A data frame as a table. A named index is a column like the others."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame.index += 1
    header = _renamed(map(str, frame.columns), settings)
    return Table(name, header, frame.dropna(how="all"), settings)


def _text(content: bytes, name: str, settings: Data, needed: Sequence[str]) -> Table:
    encoding = settings.encoding or "UTF-8"
    advice = 'Save it as UTF-8 CSV, or set data.encoding, such as "cp1252" or "utf-16".'
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise CoveyError(f"{name} is not {encoding} text. {advice}") from None
    if "\0" in text:
        raise CoveyError(f"{name} is not {encoding} text. {advice}")
    lines = io.StringIO(text, newline="")
    top = list(islice(lines, _HEADER_WITHIN))
    delimiters = _DELIMITERS
    if not needed:  # with no name to go by, a comma counts last, as it may be a decimal mark
        last = next((line.strip() for line in reversed(top) if line.strip()), "")
        delimiters = next((it for it in "\t;|, " if it in last), ",")
    candidates = [
        (
            _renamed(
                next(csv.reader([line[:100_000]], delimiter=it, skipinitialspace=True)), settings
            ),
            number,
            it,
        )
        for number, line in enumerate(top, start=1)
        for it in delimiters
    ]
    header, number, delimiter = candidates[_header([it[0] for it in candidates], needed, name)]
    if not settings.header:
        header, number = _numbered(header), 0
    reader = csv.reader(chain(top[number:], lines), delimiter=delimiter, skipinitialspace=True)

    def rows() -> Iterator[Row]:
        line = number + 1
        for row in reader:
            # A stray quote would swallow the rows below it without a word.
            if number + reader.line_num > line and any(
                cell.count(delimiter) >= len(header) - 1 and "\n" in cell for cell in row
            ):
                raise csv.Error(f"a quote on line {line} is not closed")
            yield line, row
            line = number + reader.line_num + 1

    try:
        return Table(name, header, _body(rows(), header, name, settings), settings, delimiter)
    except csv.Error as error:
        raise CoveyError(f"{name} is not valid CSV: {error}. Look for a stray quote.") from None


def _workbook(path: Path, name: str, settings: Data, needed: Sequence[str]) -> list[Table]:
    sheets = _sheets(path, name, settings)
    tables, faults = [], []
    for sheet, rows in sheets.items():
        title = f"{name} (sheet {sheet})" if len(sheets) > 1 else name
        top = [_renamed(row, settings) for row in rows[:_HEADER_WITHIN]]
        try:
            first = _header(top, needed, title)
        except CoveyError as error:
            faults.append((len(rows), error))
            continue
        header, below = (top[first], first + 1) if settings.header else (_numbered(top[first]), 0)
        body = _body(enumerate(rows[below:], below + 1), header, title, settings)
        tables.append(Table(title, header, body, settings, sheet=sheet))
    if faults and (settings.sheet or not tables):
        raise max(faults, key=lambda fault: fault[0])[1]
    if len(tables) > 1 and not settings.sheet:
        names = listing(table.sheet for table in tables)
        raise CoveyError(f"{name} has several sheets that fit: {names}. Choose with data.sheet.")
    return tables


def _sheets(path: Path, name: str, settings: Data) -> dict[str, list[list[str]]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
                    raise CoveyError(f"{name} unpacks to over 1 GB. Cut it into several files.")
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
        raise CoveyError(f"{name} cannot be read as a workbook: {_brief(error)}.") from None
    return {
        sheet: [[_as_cell(cell, settings) for cell in row] for row in frame.to_numpy().tolist()]
        for sheet, frame in frames.items()
    }


def _parquet(path: Path, name: str) -> Any:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _check_size(file.metadata.num_rows * file.metadata.num_columns, name)
            flat = [it.name for it in file.schema_arrow if not pyarrow.types.is_nested(it.type)]
            return file.read(flat, use_pandas_metadata=True).to_pandas()
    except (pyarrow.ArrowException, ValueError) as error:
        raise CoveyError(f"{name} cannot be read as Parquet: {_brief(error)}.") from None


def _header(rows: Sequence[list[str]], needed: Sequence[str], name: str) -> int:
    """The first row that names every needed column. Any title above it is passed over."""
    keys = [{plain_name(cell) for cell in row} - {""} for row in rows]
    if not any(keys):
        raise CoveyError(f"{name} is empty.")
    if not needed:  # the first row that is filled to the end, where an index may have no name
        widths = [sum(bool(cell.strip()) for cell in row[1:]) for row in rows]
        return max(range(len(rows)), key=lambda at: (widths[at], bool(keys[at])))
    wanted = set(map(plain_name, needed))
    merits = [(len(wanted & own) * (len(own) > 1), len(own)) for own in keys]
    best = merits.index(max(merits))
    for column in needed:
        if plain_name(column) not in keys[best]:
            raise CoveyError(_lacking(name, column, rows[best]))
    return best


def _numbered(row: Sequence[str]) -> list[str]:
    """Names for the columns of a table without a header, up to its last filled cell."""
    return [str(at + 1) for at in range(max(at + 1 for at, it in enumerate(row) if it.strip()))]


def _body(rows: Iterable[Row], header: list[str], name: str, settings: Data) -> Any:
    numbers, width = [], len(header)
    kept: list[str] = []  # flat: a list for each row would keep the garbage collector busy
    first = {plain_name(it) for it in [header[0], *(settings.rename or ())]} - {""}
    for number, row in rows:
        if not "".join(row).strip():
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise CoveyError(
                    f"{name}, line {number}: it has {len(row)} cells but the header has {width}. "
                    "Put quotes around a value that holds the separator, such as a decimal comma."
                )
            row = [*row[:width], *[""] * (width - len(row))]
        if row[0][:1] > "9" and plain_name(row[0].lstrip("\ufeff")) in first:
            again = _renamed([row[0].lstrip("\ufeff"), *row[1:]], settings)
            if again == header:  # exports that were joined end to end
                continue
        numbers.append(number)
        kept += row
        _check_size(len(kept), name)
    if not kept:
        raise CoveyError(f"{name} has a header but no rows.")
    return pd.DataFrame(np.array(kept, object).reshape(-1, width), np.array(numbers), dtype=object)


def _check_size(cells: int, name: str) -> None:
    if cells > MOST_CELLS:
        raise CoveyError(f"{name} has over {MOST_CELLS:,} cells. Cut it into several files.")


def _renamed(header: Iterable[str], settings: Data) -> list[str]:
    new = {plain_name(old): name for old, name in (settings.rename or {}).items()}
    return [new.get(plain_name(cell), cell.strip()) for cell in header]


def _lacking(name: str, column: str, header: Sequence[str]) -> str:
    seen = listing((repr(cell[:30]) for cell in header if cell), 20)
    return (
        f"{name} has no column {column!r}; it has {seen}. Change the setting that names it, or "
        "map the file's name to it in data.rename."
    )


def _as_cell(value: Any, settings: Data) -> str:
    """A workbook's number, spelled as the numbers that it stores as text are said to be."""
    text = _as_text(value)
    comma = settings.decimal == "comma" and isinstance(value, float)
    return text.replace(".", ",") if comma else text


def _as_text(value: Any) -> str:
    if isinstance(value, str):  # one spelling for accents and spaces, which look alike
        return unicodedata.normalize("NFC", " ".join(value.split()))
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:120].rstrip(".")
