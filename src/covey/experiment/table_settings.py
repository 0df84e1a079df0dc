"""What the columns of a table mean: plain features with a label, or a series to forecast."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, Texts
from covey.text import plain_name

Range = tuple[float, float]

DAY, WEEK = 24, 168  # hours


class Columns(Section):
    """A plain table, in which each row is a sample."""

    label: str = ""
    """The column to predict. It is needed."""
    task: Literal["classification", "regression"] | None = None
    """By default `classification` for text or up to 20 whole numbers, and `regression` for
    fractions."""
    features: Texts | None = None
    """Columns of numbers, or of yes and no. Leave out ids. By default every column that no setting
    names."""
    ignore: Annotated[Texts | None, Only("features", None)] = None
    """Columns to leave out of that default."""
    categories: dict[str, Texts] = Field(default={})
    """The values of each feature that is text, which is one-hot encoded. They are stated so that
    every site encodes alike."""
    groups: Texts | None = None
    """Further columns that are fields and not features, such as a ward to hold out."""
    recording: str | None = None
    """Rows with one value in this column, such as a patient, stay on one side of a client's
    split. By default one named like `patient_id`, `subject` or `mrn`, unless it is a feature."""
    time: str | None = None
    """The column that orders a split by time. By default the file's order."""

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if not self.label:
            raise BadKey("label", "is needed: the column to predict.")
        if self.features == []:
            raise BadKey("features", "cannot be empty. Leave it out to use every other column.")
        if plain_name(self.label) in map(plain_name, self.features or ()):
            raise BadKey("features", f"cannot hold the label, {self.label!r}.")
        return self


class Series(Section):
    """How meter readings are laid out in a table."""

    layout: Literal["rows", "day-per-row"] = "rows"
    """`day-per-row` has `date`, and 24, 48 or 96 columns such as `00:30` or `H1`."""
    time: Annotated[Texts | None, Only("layout", "rows")] = None
    """The column of timestamps, or two: `["Date", "Time"]`."""
    date: str | None = None
    """The column of days. With `hour`, it takes the place of `time`."""
    hour: Annotated[str | None, Only("layout", "rows")] = None
    """The column of hours: hour-ending 1 to 24, or 0 to 23 with `stamp = "start"`."""
    load: Annotated[str | None, Only("layout", "rows")] = None
    """The column to forecast."""
    meter: Texts | None = None
    """The fields that tell one series from another. A series may span files."""
    stamp: Literal["start", "end"] | None = None
    """Which end of its interval a row's time is. By default `start`, or `end` with `hour` or a
    register."""
    readings: Literal["power", "energy", "cumulative"] | None = None
    """`cumulative` is a register, whose differences are forecast. To join finer intervals, `power`
    is averaged and `energy` is added up."""
    minutes: Literal[15, 30, 60] | None = None
    """The interval to forecast. By default the coarsest meter's."""
    timezone: str | None = None
    """Such as `Europe/London`. Times with an offset are moved into it. Without it they keep their
    written clock."""

    @property
    def ending(self) -> bool:
        """Whether a row's time is the end of its interval."""
        return self.stamp == "end" if self.stamp else bool(self.hour) or self.cumulative

    @property
    def cumulative(self) -> bool:
        """Whether the load column is a register that counts up."""
        return self.readings == "cumulative"

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.layout == "day-per-row" and not self.date:
            raise BadKey("date", "is needed: the column that holds each row's day.")
        if self.layout == "rows" and not self.load:
            raise BadKey("load", "is needed: the column to forecast.")
        if self.time and (self.date or self.hour):
            raise BadKey("time", "and date with hour both give the time. Keep one.")
        if self.layout == "rows" and not (self.time or (self.date and self.hour)):
            raise BadKey("time", "is needed, or else both date and hour.")
        if self.cumulative and self.stamp == "start":
            raise BadKey("stamp", "cannot be 'start' for a register, which counts up to its time.")
        try:
            ZoneInfo(self.timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise BadKey("timezone", 'is not a zone\'s name, such as "Europe/London".') from None
        return self


class Forecast(Section):
    """What is forecast, from what."""

    horizon: Annotated[int, Field(ge=1, le=WEEK)] = DAY
    """Hours from the last load that a forecast sees to the one that it is for."""
    known: dict[str, Range] = Field(default={})
    """The columns that are known ahead, each with a fixed `[low, high]` to which it is clipped.
    Never name a price or demand of the same hour."""
    known_from: Literal["observations", "forecasts"] | None = None
    """With `observations`, the default, the report says that they stood in for a forecast."""
    features: Literal["relative", "khan"] = "relative"
    """`relative` sets each input against the past week, so meters of any size share a model. `khan`
    is Table 3.1 of Khan's thesis."""
    holidays: str | None = None
    """A country's code, with a region if you like: `US`, `DE-BY`."""
    worked: Texts | None = None
    """Parts of the names of holidays to treat as ordinary days."""
    block_weeks: Annotated[Count | None, Field(ge=2)] = None
    """Cut the series into blocks, which makes the field `block`. Blocks share no reading, and a
    part-block at the end is left out."""

    @property
    def first_day(self) -> int:
        """How many days back the latest usable reading at the same time of day lies."""
        return -(-self.horizon // DAY)

    def records_per_reading(self, series: Series) -> int:
        """The most training records that one load reading feeds, as target, lag or level.

        >>> Forecast().records_per_reading(Series(time=["t"], load="kW", minutes=60))
        169
        """
        hour = 60 // (series.minutes or 60)
        window = WEEK if self.features == "relative" else DAY
        back = {0, WEEK * hour, *range(self.horizon * hour, (self.horizon + window) * hour)}
        # A register's reading ends one interval and begins the next.
        return len(back | {steps + 1 for steps in back if series.cumulative})

    @model_validator(mode="after")
    def _sound(self) -> Self:
        for name, (low, high) in self.known.items():
            if low >= high:
                raise BadKey("known", f"needs [low, high] for {name!r}, with low below high.")
        if self.known_from and not self.known:
            raise BadKey("known_from", "has no effect without known columns.")
        if self.worked and not self.holidays:
            raise BadKey("worked", "has no effect without holidays.")
        return self
