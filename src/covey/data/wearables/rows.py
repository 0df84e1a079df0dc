"""The times, readings and labels in a sensor's table. Importing this imports pandas."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from covey.data.spellings import Spellings, changed
from covey.data.tables.files import read_table
from covey.data.tables.numbers import BLANKS, numbers
from covey.data.tables.table import Table
from covey.data.tables.times import seconds
from covey.experiment.data_settings import Data
from covey.experiment.sensor_settings import PER_SECOND, Sensor
from covey.text import folded, refuse_near_twins

_CLOCK = re.compile(r":|\d\.\d\d\.\d|\dT\d")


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


def columns_of(sensor: Sensor) -> list[str]:
    """Those that its table must have."""
    return [*(sensor.channels or ()), *[sensor.time or ""] * bool(sensor.time)]


def _parse(path: Path, sensor: Sensor, data: Data, labelled: bool) -> Rows:
    return rows_of(read_table(path, path.name, data, columns_of(sensor)), sensor, labelled)


def rows_of(table: Table, sensor: Sensor, labelled: bool) -> Rows:
    """The same, from a table."""
    data, channels = table.settings, sensor.channels or []
    if not sensor.time:
        times, values = table.ticks() / (sensor.rate or 1), numbers(table, channels)
    elif _has_dates(table, sensor.time):
        times, values = seconds(table, sensor.time), numbers(table, channels)
    else:
        found = numbers(table, columns_of(sensor))
        if not sensor.time_unit and _are_days(found[:, -1]):
            why = "like a spreadsheet's days. Format them as times, or else set data.time_unit."
            raise table.fault(sensor.time, np.ones(len(table), bool), why)
        times, values = found[:, -1] / PER_SECOND[sensor.time_unit or "s"], found[:, :-1]
    labels = (
        _names(table, data.label) if labelled and data.label and table.has(data.label) else None
    )
    keys = [key for key in data.fields or () if labelled or table.has(key)]
    return Rows(times, values.astype(np.float32), labels, _parts(table, keys))


def _has_dates(table: Table, name: str) -> bool:
    column = table.column(name)
    return column.dtype.kind == "M" or any(_CLOCK.search(str(it)) for it in column.iloc[:100])


def _are_days(times: np.ndarray) -> bool:
    """As seconds, these would come 50,000 times a second."""
    recent = len(times) > 9 and ((times > 30_000) & (times < 80_000)).all()
    return bool(recent and 0 < np.ptp(times) < 2e-5 * len(times))


def _names(table: Table, column: str) -> np.ndarray:
    """People do call a class "none", and a program may write 3 as 3.0."""
    codes, texts = table.distinct(column)
    names = ["" if it.casefold() in BLANKS - {"none"} else it for it in texts]
    names = [it.removesuffix(".0") if it.removesuffix(".0").isdigit() else it for it in names]
    if len(set(map(folded, names))) < len(set(names)):
        names = changed(np.array(names), Spellings().changes(names[it] for it in codes)).tolist()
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
