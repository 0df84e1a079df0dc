"""Streams from tables."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from covey.data.spellings import Spellings, is_among
from covey.data.tables.endings import PARQUET, TEXT, WORKBOOKS
from covey.data.tables.files import read_tables
from covey.data.tables.numbers import numbers
from covey.data.tables.sources import field_values
from covey.data.tables.table import Table
from covey.errors import CoveyError, suggestion
from covey.filtering.columns import Layout, as_options, positional
from covey.folders import walk
from covey.text import natural

_SUFFIXES = {*TEXT, *PARQUET, *WORKBOOKS, ".log"}
_PROSE = re.compile(r"(readme|licen[cs]e).*", re.IGNORECASE)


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
        names = [it for it in self.streams if device is None or is_among(it, [device])]
        if not names:
            raise CoveyError(f"No row is {device!r}'s. {suggestion(device, self.streams)}")
        chosen = [self.streams[it] for it in ([device] if device in names else names)]
        return self.channels, (row.tolist() for stream in chosen for row in stream)


def read(path: Path, layout: Layout) -> Recordings:
    """Rows are taken in the order of the files. Without a device column, a file is a device."""
    files = _files(path)
    with as_options():
        header = _has_header(*files[0], layout) if layout.header is None else layout.header
        channels, needed = layout.channels(header), layout.needed(header)
        tables = [it for file in files for it in _tables(*file, layout, header, needed)]
        values = np.concatenate([numbers(it, channels, sys.float_info.max) for it in tables])
        owners = np.concatenate(_owners(tables, layout.device))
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
        for it in walk(path)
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
    return read_tables(path, name, layout.settings(header), needed)


def _has_header(path: Path, name: str, layout: Layout) -> bool:
    if not positional(layout):
        return True
    first = _tables(path, name, layout, False, ())[0].cells.iloc[0]
    return layout.header_in([str(cell) for cell in first], name)


def _owners(tables: Sequence[Table], column: str | None) -> list[np.ndarray]:
    if column is not None:
        spellings = Spellings()
        return [spellings(field_values(table, [column], {})[column]) for table in tables]
    names = [Path(table.name).with_suffix("").as_posix() for table in tables]
    if len(set(names)) < len(names):  # such as night.1.log beside night.1.csv
        names = [table.name for table in tables]
    return [
        np.array([name], object).repeat(len(it)) for name, it in zip(names, tables, strict=True)
    ]
