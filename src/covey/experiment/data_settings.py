"""The settings that turn files into each client's samples."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from covey.experiment.blockage_settings import Blockage, Detector
from covey.experiment.image_settings import Images
from covey.experiment.section import BadKey, Only, Section
from covey.experiment.sensor_settings import Name, Sensor, TimeUnit
from covey.experiment.signal_settings import FOR_WEARABLES, Signal
from covey.experiment.split_settings import Partition, Scaling, Split
from covey.experiment.table_settings import Columns, Forecast, Series
from covey.experiment.values import Positive, Texts
from covey.text import plain_name

_CAPTURES = ("intel5300", "picoscenes", "esp32", "nexmon", "atheros")
_DATA_SETS = ("hapt", "uci-har", "realworld", "mhealth")
_WEARABLES = (*_DATA_SETS, "sensors")
_CAMERAS = ("boxes", "frames")
_RECORDINGS = Only("format", *_CAPTURES, *_WEARABLES, "amplitudes", "custom")
_PATTERNED = Only("format", *_RECORDINGS.values, *_CAMERAS, "table", "images")
_CACHED = Only("format", *_RECORDINGS.values, "images", "frames")
_RELABELLED = Only("format", *_RECORDINGS.values, "images")
_DATED = Only("format", "table", "sensors")
_AMPLITUDES = Only("format", "amplitudes")
_SENSORS = Only("format", "sensors")
_TIMED = Only("format", "amplitudes", "sensors")
_ALSO_READ_WITH = {"encoding": ("esp32", *_DATA_SETS), "decimal": _DATA_SETS}
_Address = Annotated[str, AfterValidator(lambda text: text.lower().replace("-", ":"))]
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")


class Data(Section):
    """Where the files are, and what their paths mean."""

    format: Literal[
        "npz",
        "intel5300",
        "picoscenes",
        "esp32",
        "nexmon",
        "atheros",
        "amplitudes",
        "custom",
        "table",
        "hapt",
        "uci-har",
        "realworld",
        "mhealth",
        "sensors",
        "images",
        "boxes",
        "frames",
    ] = "npz"
    """What the files hold: ready samples (`npz`), Wi-Fi captures, worn sensors, a table, images, or
    a street camera's boxes or frames."""
    path: Path | None = None
    """The folder or file. `--data` overrides it."""
    reader: Annotated[str | None, Only("format", "custom")] = None
    """Your own reader, as `FILE.py:FUNCTION`."""
    pattern: Annotated[str | None, _PATTERNED] = None
    """The files' paths, such as `{room}/{label}/{person}_{trial}.dat`. Each name in braces is a
    field. Recordings need it, unless the format has its own layout."""
    client: Annotated[Texts | None, _PATTERNED] = None
    """The fields that name a client, or `[]` for one client. By default the field `client`; for
    wearables each person, for images each site, and in a forecast each meter."""
    cache: Annotated[bool, _CACHED] = True
    """Keep prepared windows, pixels and boxes between runs."""
    only: Annotated[dict[str, Texts] | None, _PATTERNED] = None
    """Keep the files or rows with these values, such as
    `{ room = "bedroom", year = [2012, 2013] }`."""
    classes: Annotated[dict[str, Name] | None, _RELABELLED] = None
    """Each old label's class, such as `{ fall = "fall", "*" = "other" }`. Without `*`, other labels
    stay. Splits follow the old labels, so the test set does not change."""
    labels: Annotated[Path | None, _RECORDINGS] = None
    """A table of labelled time intervals. A relative path starts at `path`."""
    transmitter: Annotated[_Address | None, Only("format", *_CAPTURES)] = None
    """The MAC address whose packets are used. By default each file's commonest."""
    sensors: Annotated[list[Sensor] | None, Only("format", "hapt", "realworld", "sensors")] = None
    """The values of the field `sensor`, in the order of their channels. Under `sensors`, each may
    be a table with its own settings."""
    channels: Annotated[Texts | None, Only("format", "mhealth", "sensors")] = None
    """The columns of readings, by name, or by number from 1 without a header. For `mhealth`, some
    channels or the starts of their names."""
    label: Annotated[Name | None, _SENSORS] = None
    """The column that holds each reading's label. One sensor's file is enough."""
    fields: Annotated[Texts | None, _SENSORS] = None
    """The columns that tell apart the recordings of one file. They serve as the pattern's fields
    do."""
    align: Annotated[Literal["time", "start"] | None, _SENSORS] = None
    """`time`, the default, if the sensors' clocks agree. `start` if each has its own zero and all
    began together."""
    transitions: Annotated[bool, Only("format", "hapt")] = False
    """Also read the six transitions between postures."""
    time: Annotated[Name | None, _TIMED] = None
    """The column, or the `.npz` array, of times. Worn sensors may have times of day, with or
    without a date."""
    time_unit: Annotated[TimeUnit | None, _TIMED] = None
    """The unit of times that are numbers. By default `s`."""
    rate: Annotated[Positive | None, _TIMED] = None
    """In place of `time`: the rows a second."""
    header: Annotated[bool, _TIMED] = True
    """Whether a table names its columns."""
    ignore: Annotated[Texts | None, _AMPLITUDES] = None
    """Columns or `.npz` arrays to leave out."""
    order: Annotated[Texts | None, _AMPLITUDES] = None
    """The columns of amplitudes, as the model takes them. Every table with as many is read by these
    names. By default those of the first table."""
    sheet: Annotated[Texts | None, _PATTERNED] = None
    """A workbook's sheet, or a list. By default the one with the columns."""
    rename: Annotated[dict[str, str] | None, _PATTERNED] = None
    """For files that name a column otherwise, such as `{ Hr_End = "Hour" }`."""
    encoding: Annotated[str | None, _PATTERNED] = None
    """The encoding of tables and logs, such as `cp1252` or `utf-16`. By default UTF-8."""
    decimal: Annotated[Literal["point", "comma"] | None, _PATTERNED] = None
    """The decimal mark. Needed only where `1,234` could be either."""
    dates: Annotated[Literal["day-first", "month-first"] | None, _DATED] = None
    """The order of dates. Needed only where `01/02/2024` could be either."""

    @property
    def recordings(self) -> bool:
        """Whether the files are raw recordings, as against ready samples or tables."""
        return _RECORDINGS.holds(self.format)

    @property
    def wearable(self) -> bool:
        """Whether the recordings come from sensors that are worn."""
        return self.format in _WEARABLES

    @model_validator(mode="after")
    def _sensors_fit(self) -> Self:
        names = [sensor.name.casefold() for sensor in self.sensors or ()]
        for key, listed in (("sensors", names), ("channels", self.channels or [])):
            if getattr(self, key) == [] or len(set(listed)) < len(listed):
                raise BadKey(key, "must name at least one, and each only once.")
        if self.format in _DATA_SETS:
            for key in ("pattern", "labels"):
                if getattr(self, key):
                    raise BadKey(key, f"has no effect: format {self.format!r} has its own layout.")
            if not all(sensor.only_named for sensor in self.sensors or ()):
                raise BadKey("sensors", "takes only names unless format is 'sensors'.")
        return self

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.recordings and not self.pattern and self.format not in _DATA_SETS:
            raise BadKey("pattern", 'is needed, such as "{room}/{label}/{person}_{trial}.dat".')
        if self.format == "custom" and not self.reader:
            raise BadKey("reader", 'is needed, such as "readers.py:read".')
        if self.format == "amplitudes" and bool(self.time) == bool(self.rate):
            raise BadKey("time", "(a column of times) or data.rate (in Hz) is needed, not both.")
        if self.order is not None and not self.header:
            raise BadKey("order", "has no effect on tables without a header.")
        if len({*map(plain_name, self.order or ())}) < len(self.order or ()):
            raise BadKey("order", "must name each column only once.")
        if self.transmitter is not None and not _MAC.fullmatch(self.transmitter):
            raise BadKey("transmitter", 'must be a MAC address, such as "b8:27:eb:03:e1:9f".')
        if self.time_unit and not (self.time or any(it.time for it in self.sensors or ())):
            raise BadKey("time_unit", "has no effect without data.time.")
        if self.recordings and not _TIMED.holds(self.format) and not self.labels:
            for key in ("sheet", "rename", "encoding", "decimal"):
                if getattr(self, key) and self.format not in _ALSO_READ_WITH.get(key, ()):
                    raise BadKey(key, "has no effect without a table, such as data.labels.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise BadKey("encoding", 'is not an encoding, such as "cp1252" or "utf-16".') from None
        return self


class DataSettings(Section):
    """The tables of an experiment that concern its data."""

    data: Data = Data()
    signal: Signal | None = None
    columns: Columns | None = None
    series: Series | None = None
    forecast: Forecast | None = None
    images: Images | None = None
    blockage: Blockage | None = None
    detector: Detector | None = None
    scaling: Scaling = Scaling()
    split: Split = Split()
    partition: Partition = Partition()

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_wearables(cls, table: Any) -> Any:
        data = table.get("data") if isinstance(table, Mapping) else None
        if not (isinstance(data, Mapping) and data.get("format") in _WEARABLES):
            return table
        signal = table.get("signal") or {}
        return {**table, "signal": {**FOR_WEARABLES, **signal} if type(signal) is dict else signal}

    @model_validator(mode="after")
    def _signal_needs_recordings(self) -> Self:
        if self.signal and not self.data.recordings:
            raise BadKey("signal", "has no effect on ready samples, only on recordings.")
        if self.signal and self.signal.devices and self.data.format in _CAPTURES:
            raise BadKey("signal", "has gravity or orientation, which Wi-Fi captures lack.")
        return self

    @model_validator(mode="after")
    def _tables_fit_the_format(self) -> Self:
        needs = {
            "images": ("images",),
            "blockage": _CAMERAS,
            "detector": ("frames",),
        }
        for key, formats in needs.items():
            if getattr(self, key) and self.data.format not in formats:
                needed = " or ".join(map(repr, formats))
                raise BadKey(key, f"has no effect unless data.format is {needed}.")
        return self

    @model_validator(mode="after")
    def _tables_need_a_meaning(self) -> Self:
        for key in ("columns", "series", "forecast"):
            if getattr(self, key) and self.data.format != "table":
                raise BadKey(key, "has no effect unless data.format is 'table'.")
        if self.columns and (self.series or self.forecast):
            raise BadKey("columns", "is for plain tables, and [series] for forecasts. Keep one.")
        if self.data.format == "table" and not (self.columns or self.series):
            raise BadKey("columns", "with a label is needed for a table, or [series] to forecast.")
        known = map(plain_name, self.forecast.known if self.forecast else ())
        if self.series and plain_name(self.series.load or "") in known:
            raise BadKey("forecast.known", "cannot hold the load itself.")
        return self

    @property
    def records_per_reading(self) -> int | None:
        """In a forecast whose data has been read, the most records that one load reading feeds."""
        if not (self.series and self.series.minutes and self.forecast):
            return None
        return self.forecast.records_per_reading(self.series)
