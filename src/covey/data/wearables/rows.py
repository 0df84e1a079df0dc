"""The times, readings and labels in a sensor's table. Importing this imports pandas."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from covey.data.tables.files import Table, read_tables
from covey.data.tables.numbers import BLANKS, numbers
from covey.data.tables.times import dates
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.experiment.sensor_settings import PER_SECOND, Sensor
from covey.statistics.holdings import refuse_near_twins

_DAY = 86_400
_DAY_AND_CLOCK = r"^(|.* )(\d\d?:\d\d:\d\d(?:\.\d+)?)$"


@dataclass(frozen=True)
class Rows:
    """A table's rows as they stand. A blank is NaN, or "" for a label.

    Attributes:
        parts: The rows of each recording, by its values of `data.fields`.
    """

    times: np.ndarray
    values: np.ndarray
    labels: np.ndarray | None
    parts: dict[tuple[str, ...], np.ndarray]


def read_rows(path: Path, sensor: Sensor, data: Data, labelled: bool) -> Rows:
    """Read one sensor's file. One that holds many recordings is parsed once for them all."""
    if not (data.fields and path.is_file()):
        return _parse(path, sensor, data, labelled)
    settings = sensor.model_dump_json(), data.model_dump_json(exclude_unset=True)
    # Reading it all again for each recording, only to know it, would take quadratic time.
    version = (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return _remembered(path.absolute(), version, *settings, labelled)


@lru_cache(maxsize=8)
def _remembered(path: Path, version: object, sensor: str, data: str, labelled: bool) -> Rows:
    return _parse(
        path, Sensor.model_validate_json(sensor), Data.model_validate_json(data), labelled
    )


def _parse(path: Path, sensor: Sensor, data: Data, labelled: bool) -> Rows:
    channels = sensor.channels or []
    needed = [*channels, *[sensor.time or ""] * bool(sensor.time)]
    table, *others = read_tables(path, path.name, data, needed if data.header else [])
    if others:
        raise CoveyError("data.sheet must name one sheet, since a file is one recording.")
    if not sensor.time:
        times, values = _counted(table) / (sensor.rate or 1), numbers(table, channels)
    elif _has_dates(table, sensor.time):
        times, values = _dated(table, sensor.time), numbers(table, channels)
    else:
        found = numbers(table, needed)
        times, values = found[:, -1] / PER_SECOND[sensor.time_unit or "s"], found[:, :-1]
    labels = (
        _names(table, data.label) if labelled and data.label and table.has(data.label) else None
    )
    keys = [key for key in data.fields or () if labelled or table.has(key)]
    return Rows(times, values.astype(np.float32), labels, _parts(table, keys))


def _counted(table: Table) -> np.ndarray:
    """Each row's place, where a blank row keeps its own unless every other row is blank."""
    lines = np.asarray(table.cells.index, float)
    return np.asarray((lines - lines[0]) / np.diff(lines).min(initial=2))


def _has_dates(table: Table, name: str) -> bool:
    column = table.column(name)
    return column.dtype.kind == "M" or any(":" in str(it) for it in column.iloc[:100])


def _dated(table: Table, name: str) -> np.ndarray:
    """Unix seconds, or seconds into the day. A time without an offset is taken to be in UTC."""
    written = pd.Series(table.text(name)).str.replace(r"(?<=:\d\d),", ".", regex=True)
    blank = written.str.casefold().isin(BLANKS).to_numpy()
    midnights, dayless = np.zeros(len(table)), False
    if not written[~blank].str.match(r"\d{4}-").any():  # not ISO 8601, which alone has offsets
        day, clock = (it for _, it in written.str.extract(_DAY_AND_CLOCK).fillna("").items())
        if (dated := (day != "").to_numpy()).any():
            midnights[dated], midnights[~dated] = 60 * dates(table.select(dated), name), np.nan
        written, dayless = "1970-01-01 " + clock, not dated.any()
    stamps = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce")
    seconds = midnights + (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)
    seconds[~written.str.contains(":").to_numpy()] = np.nan
    if (wrong := np.isnan(seconds) & ~blank).any():
        why = "which is neither a number nor a time such as 2024-01-31 17:00:00.020."
        raise table.fault(name, wrong, why)
    if dayless:  # after midnight it starts again
        seconds[~blank] = np.unwrap(seconds[~blank], period=_DAY)
    return np.asarray(seconds)


def _names(table: Table, column: str) -> np.ndarray:
    """People do call a class "none", and a program may write 3 as 3.0."""
    codes, texts = table.distinct(column)
    names = ["" if it.casefold() in BLANKS - {"none"} else it for it in texts]
    names = [it.removesuffix(".0") if it.removesuffix(".0").isdigit() else it for it in names]
    refuse_near_twins(set(names) - {""}, f"{column} in {table.name}")
    return np.asarray(np.array(names)[codes])


def _parts(table: Table, keys: list[str]) -> dict[tuple[str, ...], np.ndarray]:
    if not keys:
        return {(): np.arange(len(table))}
    columns = {key: _names(table, key) for key in keys}
    for key, names in columns.items():
        if (names == "").any():
            raise table.fault(key, names == "", "but must say which recording the row is of.")
    groups = pd.DataFrame(columns).groupby(keys, sort=False).indices
    return {
        tuple(map(str, part if isinstance(part, tuple) else [part])): np.asarray(rows)
        for part, rows in groups.items()
    }
