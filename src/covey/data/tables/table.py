"""A table's cells. Nothing here knows what a column means. Importing this imports pandas."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covey.data.tables.headings import Heading, renamed
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.text import plain_name

_MOST_SPACERS = 5


@dataclass(frozen=True)
class Table:
    """A header, and the cells below it. The cells' index is their line or row number.

    Attributes:
        unfilled: The numbers of the rows that had every cell, and nothing in any.
    """

    name: str
    header: list[str]
    cells: Any
    settings: Data
    delimiter: str | None = None
    sheet: str | None = None
    unfilled: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def has(self, name: str) -> bool:
        """Whether there is such a column, in any letter case."""
        return plain_name(name) in self._heading.places

    def place(self, name: str) -> int:
        """Where the one column of this name is."""
        return self._heading.place(name, self.name)

    def column(self, name: str) -> Any:
        """One column's cells: text, or typed values if the file has types."""
        return self.cells.iloc[:, self.place(name)]

    def distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the column's different values, and those values as text."""
        codes, values = pd.factorize(self.column(name), use_na_sentinel=False)
        return codes, [as_text(value) for value in values.tolist()]

    def text(self, name: str) -> np.ndarray:
        """One column as text."""
        codes, values = self.distinct(name)
        return np.array(values, object)[codes]

    def select(self, rows: np.ndarray) -> "Table":
        """The rows that a mask marks."""
        return replace(self, cells=self.cells[rows])

    def ticks(self) -> np.ndarray:
        """Each row's place in time, where rows come at a fixed rate.

        A few empty rows are there for the eye. Many are readings that were missed, and keep
        their time, unless there is one after every row.
        """
        missed = np.searchsorted(self.unfilled, self.cells.index)
        missed, places = missed - missed[0], np.arange(len(self))
        spacing = missed[-1] <= _MOST_SPACERS or np.diff(missed).all()
        return places if spacing else places + missed

    def fault(self, name: str, rows: np.ndarray, why: str) -> CoveyError:
        """An error about the first of the marked cells of a column."""
        row = int(np.argmax(rows))
        where = f"{'line' if self.delimiter else 'row'} {self.cells.index[row]}"
        value = as_text(self.column(name).iloc[row])[:60]
        column = name if self.settings.header else f"column {name}"
        return CoveyError(f"{self.name}, {where}: {column} is {value!r}, {why}")

    def refuse(self, names: Sequence[str], marked: np.ndarray, why: str) -> None:
        """Raise the fault of the first marked cell among `[rows, columns]`, if there is one."""
        if marked.any():
            place = np.argwhere(marked)[0, 1]
            raise self.fault(names[place], marked[:, place], why)

    @cached_property
    def _heading(self) -> Heading:
        return Heading(self.header, 0)


def from_frame(frame: Any, name: str, settings: Data) -> Table:
    """A data frame as a table. A named index is a column like the others."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame.index += 1
    header, filled = renamed(map(str, frame.columns), settings), frame.dropna(how="all")
    unfilled = frame.index.difference(filled.index).tolist()
    return Table(name, header, filled, settings, unfilled=unfilled)


def as_text(value: Any) -> str:
    """A cell's value, with one spelling for the accents and spaces that look alike."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split()))
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
