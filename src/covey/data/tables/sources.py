"""Find a data set's tables, and the fields of their rows: from the path, the sheet or a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covey.data import patterns
from covey.data.findings import Findings
from covey.data.patterns import Pattern, Source
from covey.data.spellings import Spellings, among
from covey.data.tables.endings import TABLES, WORKBOOKS
from covey.data.tables.files import read_tables
from covey.data.tables.table import Table
from covey.errors import CoveyError, listing
from covey.experiment.data_settings import Data
from covey.text import natural, refuse_near_twins


@dataclass(frozen=True)
class Part:
    """A table, its file, and the value of every field in each of its rows."""

    table: Table
    path: Path
    fields: dict[str, np.ndarray]


def path_fields(data: Data) -> list[str]:
    """The fields that need no column."""
    return [*Pattern(data.pattern or "*").fields, "file", *["sheet"] * bool(data.sheet)]


def parts(
    data: Data, fields: Sequence[str], needed: Sequence[str], findings: Findings
) -> Iterator[Part]:
    """Read each chosen file, and note the fields' values once all are read.

    Args:
        fields: Those that the settings name. One that the path does not give is a column.
        needed: The other columns that the header must have.
    """
    only = data.only or {}
    named = list(dict.fromkeys([*fields, *only, *Pattern(data.pattern or "*").fields]))
    columns = [key for key in named if key not in path_fields(data)]
    seen: dict[str, set[str]] = {key: set() for key in named}
    kept: dict[str, set[str]] = {key: set() for key in named}
    spellings = {key: Spellings() for key in named if key != "file"}
    for source in _sources(data, findings):
        if data.sheet and source.path.suffix.lower() not in WORKBOOKS:
            raise CoveyError(f"data.sheet has no effect on {source.name}, which is no workbook.")
        for table in read_tables(source.path, source.name, data, [*needed, *columns]):
            given = source.fields | ({"sheet": table.sheet or ""} if data.sheet else {})
            values = field_values(table, named, given)
            values |= {key: alike(values[key]) for key, alike in spellings.items()}
            chosen = np.ones(len(table), bool)
            for key, wanted in only.items():
                seen[key] |= set(values[key])
                chosen &= among(values[key], wanted)
            if chosen.any():
                values = {key: it[chosen] for key, it in values.items()}
                for key in named:
                    kept[key] |= set(values[key])
                yield Part(table.select(chosen), source.path, values)
    patterns.check_only(only, seen, data)
    if named and not kept[named[0]]:
        raise CoveyError("data.only: no row has all of these values together.")
    findings.fields = {key: sorted(kept[key], key=natural) for key in named}
    for key in fields:
        refuse_near_twins(findings.fields[key], key)


def field_values(
    table: Table, names: Sequence[str], given: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Each field for each row: the `given` value, or else the column's."""
    values = {}
    for key in names:
        values[key] = np.full(len(table), given[key], object) if key in given else table.text(key)
        if (blank := values[key] == "").any():
            raise table.fault(key, blank, "but every row needs one. Fill it in or remove the row.")
    return values


def _sources(data: Data, findings: Findings) -> list[Source]:
    assert data.path
    pattern, path = Pattern(data.pattern or "**/*"), data.path
    if path.is_file():
        found = patterns.matching([path], path.parent, pattern, findings)
    elif path.is_dir():
        found = patterns.find(path, pattern, findings)
    else:
        raise CoveyError(f"data.path: {path} does not exist. Name a table or a folder of tables.")
    sources = []
    for source in found:
        suffix = source.path.suffix.lower()
        stated = path.is_file() or pattern.text.lower().endswith(suffix or "/")
        if stated or suffix in TABLES:
            file = {"file": Path(source.name).with_suffix("").as_posix()}
            sources.append(Source(source.path, source.name, file | source.fields))
        else:
            findings.ignored[source.name] = "it is not a CSV, TSV, Parquet or Excel file"
    if not sources:
        reasons = (f"{name} ({why})" for name, why in (findings.skipped | findings.ignored).items())
        raise CoveyError(f"data.path: {path} holds no usable table: {listing(reasons, 3)}.")
    only = {key: it for key, it in (data.only or {}).items() if key in sources[0].fields}
    return patterns.choose(sources, only, findings, data)
