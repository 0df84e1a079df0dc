"""Rows of plain numbers, as the public data sets keep them."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from covey.data.content import as_reason, read_content
from covey.data.tables import headings
from covey.data.tables.numbers import numbers
from covey.errors import UnreadableError
from covey.experiment.data_settings import Data
from covey.text import decoded, plain_name


class Numbers:
    """A file with a row of numbers on each line.

    Attributes:
        header: The plain names of its columns, if it has any.
    """

    def __init__(self, content: bytes, name: str, data: Data) -> None:
        self._name, self._data = name, data.model_copy(update={"header": False})
        with as_reason():
            self._lines = decoded(content, name, data.encoding).splitlines()
            found = headings.of_lines(self._lines, name, self._data, ())
        first = headings.cells(self._lines[found.above], found.delimiter)
        headed = all(it.strip()[0].isalpha() and headings.is_word(it) for it in first if it.strip())
        self.header = [plain_name(it) for it in first[: len(found.names)]] if headed else []
        self._heading = replace(found, above=found.above + headed)

    def __len__(self) -> int:
        return len(self._filled)

    def rows(self, *widths: int, chosen: np.ndarray | None = None) -> np.ndarray:
        """`[rows, columns]`, with any of these numbers of columns."""
        lines = self._lines[self._heading.above :]
        if chosen is not None:  # the others stay as empty lines, for the numbers in messages
            kept = {self._filled[at] for at in chosen.tolist()}
            lines = [line if at in kept else "" for at, line in enumerate(lines)]
        if (count := (found := self._read(lines, None)).shape[1]) not in widths:
            raise UnreadableError(f"{self._name} has {count} columns, and not {widths[0]}")
        return found

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """Every row of the columns that have these names in the header."""
        places = [self.header.index(name) for name in names]
        return self._read(self._lines[self._heading.above :], places)

    @cached_property
    def _filled(self) -> list[int]:
        lines = self._lines[self._heading.above :]
        return [at for at, line in enumerate(lines) if line.strip(' \t,;|"')]

    def _read(self, lines: list[str], places: list[int] | None) -> np.ndarray:
        """NumPy reads a file that no spreadsheet has touched several times as fast."""
        if self._heading.delimiter != ";" and self._data.decimal != "comma":
            with suppress(ValueError, IndexError), warnings.catch_warnings(action="ignore"):
                delimiter = self._heading.delimiter.strip() or None
                if (found := np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)).size:
                    return found[:, places] if places else found
        with as_reason():
            return self._as_saved(lines, places)

    def _as_saved(self, lines: list[str], places: list[int] | None) -> np.ndarray:
        from covey.data.tables.delimited import read_lines

        if self.header:  # which comes again where exports were joined
            lines = ["" if it == self._lines[self._heading.above - 1] else it for it in lines]
        table = read_lines(lines, self._heading, self._name, self._data)
        places = places or [*range(len(table.header))]
        names = [table.header[at] for at in places]
        blank = table.cells.to_numpy()[:, places] == ""
        table.refuse(names, blank, "but every row needs a number there.")
        return numbers(table, names)


def read_rows(path: Path, data: Data, *widths: int) -> np.ndarray:
    """A file's numbers."""
    return Numbers(read_content(path), path.name, data).rows(*widths)


def named(numbers: np.ndarray, names: Sequence[str], file: str) -> np.ndarray:
    """The activity that each number stands for, counted from 1."""
    if (wrong := ~np.isin(numbers, np.arange(1, len(names) + 1))).any():
        raise UnreadableError(
            f"{file} has the activity {numbers[wrong][0]:g}, but they run from 1 to {len(names)}"
        )
    return np.asarray(np.array(names)[numbers.astype(int) - 1])
