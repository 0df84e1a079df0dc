"""Streams from tables, and the same tables with the fog's values in them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from covey.data import patterns
from covey.data.samples import Findings
from covey.data.tables.files import PARQUET, TEXT, WORKBOOKS, Table, read_tables
from covey.data.tables.numbers import number, numbers
from covey.data.tables.sources import field_values
from covey.errors import CoveyError, suggestion
from covey.experiment.data_settings import Data
from covey.experiment.table_settings import plain_name
from covey.filtering.columns import Layout, positional
from covey.runs.report.tables import inert
from covey.statistics.holdings import natural

_SUFFIXES = {*TEXT, *PARQUET, *WORKBOOKS, ".log"}
_PROSE = re.compile(r"(readme|licen[cs]e|~\$).*", re.IGNORECASE)
_ADVICE = {
    r"Change the setting that names it, or map .*": "Check --value and --device. Without a header, "
    "give the columns' numbers, from 1.",
    r"data\.(decimal|encoding|sheet)\b": r"--\1",
}


@dataclass(frozen=True)
class Recordings:
    """The tables that were read, and each device's readings in them."""

    tables: list[Table]
    channels: tuple[str, ...]
    rows: dict[str, np.ndarray]
    """Each device's rows, counted through all the tables."""
    streams: dict[str, np.ndarray]
    header: bool
    folder: bool

    def of(self, device: str | None) -> tuple[tuple[str, ...], Iterator[list[float]]]:
        """The channels' names, and one device's readings; or with None, every row's."""
        if device is not None and device not in self.streams:
            raise CoveyError(f"No row is {device!r}'s. {suggestion(device, self.streams)}")
        chosen = list(self.streams.values()) if device is None else [self.streams[device]]
        return self.channels, (row.tolist() for stream in chosen for row in stream)

    def with_values(self, streams: Mapping[str, np.ndarray]) -> str:
        """The input's rows in order, as CSV, with these in the value columns.

        Numbers are written with as many digits as it takes to read back the very same float.
        """
        values = np.empty((sum(map(len, self.tables)), len(self.channels)))
        for name, rows in self.rows.items():
            values[rows] = streams[name]
        frames, start = [], 0
        names: dict[tuple[str, int], object] = {}
        for table in self.tables:
            keys, cells = [plain_name(it) for it in table.header], {}
            replaced = dict(zip(map(plain_name, self.channels), values[start:].T, strict=True))
            for at, key in enumerate(keys):
                place = key, keys[:at].count(key)  # names may repeat, and differ between files
                names.setdefault(place, inert(table.header[at]))
                own = replaced[key][: len(table)] if key in replaced else _text(table, at)
                cells[list(names).index(place)] = own
            frames.append(pd.DataFrame(cells))
            start += len(table)
        frame = pd.concat(frames, ignore_index=True).sort_index(axis=1)
        header = list(names.values())
        if self.folder:
            files = np.array([inert(table.name) for table in self.tables], object)
            frame[len(header)] = np.repeat(files, [len(table) for table in self.tables])
            header.append("source_file" if ("file", 0) in names else "file")
        file = io.StringIO()
        if self.header:
            csv.writer(file, lineterminator="\n").writerow(header)
        frame.to_csv(file, header=False, index=False, lineterminator="\n")
        return file.getvalue()


def read(path: Path, layout: Layout) -> Recordings:
    """Rows are taken in the order of the files. Without a device column, a file is a device."""
    files = _files(path)
    with _advice():
        header = _has_header(*files[0], layout) if layout.header is None else layout.header
        channels, needed = layout.channels(header), layout.needed(header)
        tables = [it for file in files for it in _tables(*file, layout, header, needed)]
        values = np.concatenate([numbers(table, channels) for table in tables])
        owners = np.concatenate([_owners(table, layout.device) for table in tables])
    codes, names = pd.factorize(owners)
    order = np.argsort(codes, kind="stable")
    rows = dict(zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True))
    streams = {name: values[own] for name, own in rows.items()}
    return Recordings(tables, channels, rows, streams, header, path.is_dir())


def _files(path: Path) -> list[tuple[Path, str]]:
    if not path.exists():
        raise CoveyError(f"{path} does not exist. Name a table or a folder of tables.")
    if not path.is_dir():
        return [(path, path.name)]
    found = [
        (it.path, it.name)
        for it in patterns.find(path, patterns.Pattern("**/*"), Findings())
        if it.path.suffix.lower() in _SUFFIXES and not _PROSE.fullmatch(it.path.name)
    ]
    if not found:
        raise CoveyError(f"{path} holds no CSV, TSV, text, log, Parquet or Excel file.")
    return sorted(found, key=lambda it: natural(it[1]))


def _tables(
    path: Path, name: str, layout: Layout, header: bool, needed: Sequence[str]
) -> list[Table]:
    if layout.sheet and path.suffix.lower() not in WORKBOOKS:
        raise CoveyError(f"--sheet has no effect on {name}, which is no workbook.")
    settings = Data.model_construct(
        header=header,
        decimal=cast(Any, layout.decimal),
        encoding=layout.encoding,
        sheet=[layout.sheet] if layout.sheet else None,
    )
    return read_tables(path, name, settings, needed)


def _has_header(path: Path, name: str, layout: Layout) -> bool:
    if not positional(layout):
        return True
    first = _tables(path, name, layout, False, ())[0].cells.iloc[0]
    return layout.header_in([str(cell) for cell in first], name)


def _owners(table: Table, column: str | None) -> np.ndarray:
    if column is None:
        return np.full(len(table), Path(table.name).with_suffix("").as_posix(), object)
    return field_values(table, [column], {})[column]


def _text(table: Table, at: int) -> Any:
    """A column that is passed through, with nothing that a spreadsheet would run."""
    codes, cells = pd.factorize(table.cells.iloc[:, at].astype(object), use_na_sentinel=False)
    safe = [it if inert(it) is it or _is_number(it) else inert(it) for it in cells.tolist()]
    return np.array(safe, object)[codes]


def _is_number(text: str) -> bool:
    return not (np.isinf(number(text)) and np.isinf(number(text, "comma")))


@contextmanager
def _advice() -> Iterator[None]:
    """The readers' messages name an experiment's settings; here those are options."""
    try:
        yield
    except CoveyError as error:
        message = str(error)
        for old, new in _ADVICE.items():
            message = re.sub(old, new, message)
        raise CoveyError(message) from None
