"""A user's own tables: one for all sensors, or one for each, with a row a reading."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from covey.data.content import as_reason
from covey.data.findings import Findings
from covey.data.patterns import Pattern, Source, find
from covey.data.recording import Recording
from covey.data.wearables import Fields, siblings
from covey.data.wearables.fusion import end_to_end, fuse
from covey.data.wearables.siblings import SENSOR
from covey.data.wearables.streams import streams_of_table
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.sensor_settings import Sensor
from covey.experiment.signal_settings import Signal
from covey.text import plain_name

if TYPE_CHECKING:
    from covey.data.wearables.rows import Rows

PARTS = ()


def fields(data: Data) -> list[str]:
    """The pattern's, less the one that tells apart a recording's files, and the columns'."""
    named = Pattern(data.pattern or "").fields
    if both := {*named, "label"}.intersection(data.fields or ()):
        raise CoveyError(f"data.fields cannot name {min(both)}, which is a field already.")
    if data.fields and data.labels:
        raise CoveyError("data.labels names whole files, so it cannot go with data.fields.")
    return [key for key in named if key != SENSOR] + (data.fields or [])


def channels(data: Data) -> list[str]:
    """Each sensor's columns, after its name if there are several."""
    lead = "{} " if data.sensors else ""
    return [lead.format(it.name) + name for it in completed(data) for name in it.channels or ()]


def sources(folder: Path, data: Data, findings: Findings) -> list[Source]:
    """The files that match the pattern, or each of the recordings in them."""
    found = find(folder, Pattern(data.pattern or ""), findings)
    if data.sensors:
        found = siblings.one_each(found, [it.name for it in data.sensors], findings)
    if not data.fields:
        return found
    each = []
    for source in found:
        try:
            parts = _rows(files(source.path, data)[0], completed(data)[0], data, True).parts
        except UnreadableError as error:
            findings.skipped[source.name] = str(error)
            continue
        for part in parts:
            own = source.fields | dict(zip(data.fields, part, strict=True))
            each.append(Source(source.path, f"{source.name}{_suffix(part)}", own))
    findings.files = len(each) + len(findings.skipped)
    return each


def without(key: str, source: Source, data: Data) -> str:
    """A recording's name, with one field's text cut out of its path or of its columns."""
    pattern, columns = Pattern(data.pattern or ""), data.fields or ()
    path = source.name.removesuffix(_suffix([source.fields[it] for it in columns]))
    path = pattern.without(key, path) if key in pattern.fields else path
    return path + _suffix([source.fields[it] for it in columns if it != key])


def files(path: Path, data: Data) -> list[Path]:
    """Those that differ only in `{sensor}`."""
    names = [it.name for it in data.sensors or ()]
    return siblings.siblings(path, data.pattern or "", names) if names else [path]


def label_files(path: Path) -> list[Path]:
    """A column of labels is in the sensors' own files."""
    return []


def read(files: list[Path], data: Data, signal: Signal, fields: Fields | None) -> Recording:
    """The column of labels need be in only one sensor's file."""
    sensors = list(zip(files, completed(data), strict=True))
    tables = [_rows(path, sensor, data, fields is not None) for path, sensor in sensors]
    if fields is not None and data.label and all(it.labels is None for it in tables):
        raise UnreadableError(f"it has no column {data.label!r}, which data.label names")

    def fused(part: tuple[str, ...]) -> Recording:
        streams = {}
        for (path, sensor), table in zip(sensors, tables, strict=True):
            rows = table.parts.get(part, slice(0))
            labels = None if table.labels is None else table.labels[rows]
            times, name = table.times[rows], sensor.name if data.sensors else path.name
            own = streams_of_table(times, table.values[rows], name, labels, sensor.channels or ())
            # Rows that are only counted begin anew in each recording of a file.
            zero = np.nanmin(times) if data.align == "start" or sensor.rate else 0
            for key, it in own.items():
                streams[key] = replace(it, times=it.times - zero + (sensor.offset or 0))
        return fuse(streams, signal)

    if fields is not None:
        return fused(tuple(fields[key] for key in data.fields or ()))
    first, *others = map(fused, tables[0].parts)
    return end_to_end([first, *others], 1 / signal.rate) if others else first


def _suffix(part: Sequence[str]) -> str:
    return f"#{'_'.join(part)}" if part else ""


def completed(data: Data) -> list[Sensor]:
    """Each sensor with all its settings."""
    if (SENSOR in Pattern(data.pattern or "").fields) != bool(data.sensors):
        raise CoveyError(
            "data.sensors and a {sensor} field in data.pattern go together, as in pattern = "
            '"{person}/{label}_{sensor}.csv" with sensors = ["acc", "gyro"].'
        )
    if data.align and len(data.sensors or ()) < 2:
        raise CoveyError("data.align has no effect without several data.sensors.")
    complete = []
    for sensor in data.sensors or [Sensor(name="all")]:
        clock = sensor if sensor.time or sensor.rate else data
        own = sensor.model_copy(
            update={
                "channels": sensor.channels or data.channels,
                "time": clock.time,
                "rate": clock.rate,
                "time_unit": sensor.time_unit or (data.time_unit if clock.time else None),
            }
        )
        which = f" for the sensor {sensor.name}" if data.sensors else ""
        if not own.channels:
            raise CoveyError(f'data.channels is needed{which}: columns, such as ["x", "y", "z"].')
        if bool(own.time) == bool(own.rate) or (own.rate and own.time_unit):
            raise CoveyError(
                f"data.time (a column of times) or data.rate (in Hz) is needed{which}, not both."
            )
        if {plain_name(it) for it in (own.time, data.label) if it} & {
            *map(plain_name, own.channels)
        }:
            raise CoveyError("data.channels cannot hold the column of times or that of labels.")
        complete.append(own)
    return complete


def _rows(path: Path, sensor: Sensor, data: Data, labelled: bool) -> "Rows":
    from covey.data.wearables.rows import read_rows

    with as_reason():
        return read_rows(path, sensor, data, labelled)
