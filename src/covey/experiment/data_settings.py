"""The settings that turn files into each client's samples."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from covey.experiment.blockage_settings import Blockage, Detector
from covey.experiment.image_settings import Images
from covey.experiment.section import BadKey, Only, Section
from covey.experiment.sensor_settings import Name, Sensor, TimeUnit
from covey.experiment.signal_settings import FOR_WEARABLES, Signal
from covey.experiment.table_settings import Columns, Forecast, Range, Series, plain_name
from covey.experiment.values import Count, Positive, Share, Texts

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
    path: Path | None = None
    reader: Annotated[str | None, Only("format", "custom")] = None
    pattern: Annotated[str | None, _PATTERNED] = None
    client: Annotated[Texts | None, _PATTERNED] = None
    cache: Annotated[bool, _CACHED] = True
    only: Annotated[dict[str, Texts] | None, _PATTERNED] = None
    classes: Annotated[dict[str, Name] | None, _RELABELLED] = None
    """Each old label's class. `*` stands for every label that is not named."""
    labels: Annotated[Path | None, _RECORDINGS] = None
    """A table of labelled time intervals. A relative path starts at `path`."""
    transmitter: Annotated[_Address | None, Only("format", *_CAPTURES)] = None
    sensors: Annotated[list[Sensor] | None, Only("format", "hapt", "realworld", "sensors")] = None
    channels: Annotated[Texts | None, Only("format", "mhealth", "sensors")] = None
    label: Annotated[Name | None, _SENSORS] = None
    """The column that holds each reading's label."""
    fields: Annotated[Texts | None, _SENSORS] = None
    """The columns that tell apart the recordings of one file."""
    align: Annotated[Literal["time", "start"] | None, _SENSORS] = None
    transitions: Annotated[bool, Only("format", "hapt")] = False
    time: Annotated[Name | None, _TIMED] = None
    time_unit: Annotated[TimeUnit | None, _TIMED] = None
    rate: Annotated[Positive | None, _TIMED] = None
    header: Annotated[bool, _TIMED] = True
    ignore: Annotated[Texts | None, _AMPLITUDES] = None
    sheet: Annotated[Texts | None, _PATTERNED] = None
    rename: Annotated[dict[str, str] | None, _PATTERNED] = None
    encoding: Annotated[str | None, _PATTERNED] = None
    decimal: Annotated[Literal["point", "comma"] | None, _PATTERNED] = None
    dates: Annotated[Literal["day-first", "month-first"] | None, _DATED] = None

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
        if self.transmitter is not None and not _MAC.fullmatch(self.transmitter):
            raise BadKey("transmitter", 'must be a MAC address, such as "b8:27:eb:03:e1:9f".')
        if self.time_unit and not (self.time or any(it.time for it in self.sensors or ())):
            raise BadKey("time_unit", "has no effect without data.time.")
        if self.recordings and not _TIMED.holds(self.format) and not self.labels:
            for key in ("sheet", "rename", "encoding", "decimal"):
                if getattr(self, key):
                    raise BadKey(key, "has no effect without a table, such as data.labels.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise BadKey("encoding", 'is not an encoding, such as "cp1252" or "utf-16".') from None
        return self


class Scaling(Section):
    """Scaling, fitted on statistics of the clients' training data."""

    inputs: Literal["none", "standard", "minmax"] = "none"
    per: Annotated[Literal["channel", "feature", "all"], Only("inputs", "standard", "minmax")] = (
        "channel"
    )
    target: Literal["none", "standard", "minmax"] = "none"
    bounds: Annotated[Range | list[Range] | None, Only("inputs", "minmax")] = None
    """A public range for the inputs, or one for each channel, in place of the fitted ones."""
    target_bounds: Annotated[Range | None, Only("target", "minmax")] = None

    @model_validator(mode="after")
    def _rising(self) -> Self:
        each = self.bounds if isinstance(self.bounds, list) else [self.bounds]
        for key, ranges in (("bounds", each), ("target_bounds", [self.target_bounds])):
            if not ranges or any(it and it[0] >= it[1] for it in ranges):
                raise BadKey(key, "must be [low, high], with low below high.")
        return self


class Split(Section):
    """How test and validation data are set aside."""

    kind: Literal["recording", "time", "holdout", "given", "random", "none"] | None = None
    test: Annotated[Share, Only("kind", None, "recording", "time", "random")] = 0.2
    validation: Share | None = None
    stratified: Annotated[
        bool | None, Only("kind", None, "recording", "random", "holdout", "given")
    ] = None
    folds: Annotated[Count | None, Field(ge=2), Only("kind", None, "recording", "random")] = None
    fold: Annotated[Count | None, Only("kind", None, "recording", "random")] = None
    holdout: Annotated[dict[str, Texts] | None, Only("kind", None, "holdout")] = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.kind == "holdout" and not (self.holdout and all(self.holdout.values())):
            raise BadKey("holdout", 'is needed, such as { room = "bedroom" }.')
        if bool(self.folds) != bool(self.fold) or (self.fold or 0) > (self.folds or 0):
            raise BadKey("fold", "must be one of 1 to folds, and both are needed.")
        if self.kind == "none" and self.validation:
            raise BadKey("validation", "has no effect when kind is 'none'.")
        if "test" not in self.idle(dict(self)) and self.test + (self.validation or 0) >= 1:
            raise BadKey("test", "plus validation leaves nothing to train on.")
        return self


class Partition(Section):
    """Who holds which data. Every kind but `field` pools the data, so it is for simulation."""

    kind: Literal["field", "iid", "dirichlet", "classes"] = "field"
    clients: Annotated[Count, Only("kind", "iid", "dirichlet", "classes")] = 10
    alpha: Annotated[Positive, Only("kind", "dirichlet")] = 0.5
    min_size: Annotated[Count, Only("kind", "dirichlet")] = 2
    classes: Annotated[Count, Only("kind", "classes")] = 2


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
