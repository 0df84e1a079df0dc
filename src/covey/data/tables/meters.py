"""From a table's rows to one meter's load on an even local clock, whose days have 24 hours."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey import limits
from covey.data.tables import times
from covey.data.tables.numbers import numbers
from covey.data.tables.table import Table
from covey.data.tables.times import DAY, spelled
from covey.errors import CoveyError, listing
from covey.experiment.table_settings import Forecast, Series
from covey.text import plain_name

WEEK = 7 * DAY

_SLOT = re.compile(r"(\D*?)(\d\d?)(?:[:.h]?(\d\d)(?::00)?)?(?:\s*-\s*\d\d?:\d\d)?(\D*)")
_HALF_DAY = re.compile(r"(\d\d?)(?:[:.](\d\d)(?::00)?)?\s*([ap])\.?m\b\.?")
_NIGHT = (23 * 60, 4 * 60)  # clocks go back between these times, all over the world


@dataclass(frozen=True)
class Meter:
    """Intervals of `minutes` from `start`. NaN marks what is missing.

    Attributes:
        known: The known-ahead columns, as `[intervals, columns]`.
        listed: Whether the table had a row for the interval, be its load blank or not.
        mended: How many readings needed each kind of care.
    """

    start: int
    minutes: int
    load: np.ndarray
    known: np.ndarray
    listed: np.ndarray
    mended: Counter[str]

    @property
    def starts(self) -> np.ndarray:
        """When each interval begins."""
        return self.start + self.minutes * np.arange(len(self.load))

    def between(self, begin: int, end: int) -> "Meter":
        """The intervals from one time up to another."""
        part = slice(*np.searchsorted(self.starts, [begin, end]))
        load, known, listed = self.load[part], self.known[part], self.listed[part]
        start = self.start + int(part.start) * self.minutes
        return replace(self, start=start, load=load, known=known, listed=listed)


def needed_columns(series: Series, forecast: Forecast) -> list[str]:
    """The columns that `rows_of` reads."""
    named = [*(series.time or ()), series.date, series.hour, series.load, *forecast.known]
    return [name for name in named if name]


def rows_of(table: Table, fields: dict[str, np.ndarray], series: Series, forecast: Forecast) -> Any:
    """A frame with a row a reading: `time` as stamped, `load`, `source`, `known:N`, `field:KEY`."""
    if series.time:
        time = times.timestamps(table, series.time, series.timezone)
        if series.ending and len(time):
            time = _closing_midnights(time)
    else:
        time = times.dates(table, series.date or "")
    if series.hour:
        time = times.numbered_hours(table, time, series.hour, series.ending, series.timezone)
    slots = [series.load] if series.load else _slots(table, [*fields, *forecast.known])
    values, count = numbers(table, [*slots, *forecast.known]), len(slots)
    within = 0 if series.load else (np.arange(count) + series.ending) * (DAY // count)
    columns = {f"known:{n}": column for n, column in enumerate(values[:, count:].T)}
    columns |= {f"field:{key}": column for key, column in fields.items()}
    return pd.DataFrame(
        {
            "time": (time[:, None] + within).ravel(),
            "load": values[:, :count].ravel(),
            "source": table.name,
            **{key: np.repeat(column, count) for key, column in columns.items()},
        }
    )


def interval(rows: Any, lone: int) -> int:
    """The usual number of minutes from one of a meter's rows to the next, or `lone` for one row."""
    gaps = np.diff(np.sort(rows["time"]))
    steps, counts = np.unique(gaps[gaps > 0], return_counts=True)
    step = int(steps[counts.argmax()]) if len(steps) else lone
    if 60 % step:
        raise CoveyError(
            f"{rows['source'].iloc[0]}: the readings are mostly {step:,} minutes apart. Forecasts "
            "need them every 15, 30 or 60 minutes; check series.time, and series.meter."
        )
    return step


def meter_of(rows: Any, series: Series) -> Meter:
    """Put one meter's rows on the clock of `series.minutes`."""
    step, mended = interval(rows, series.minutes or 60), Counter[str]()
    _check_clock(rows, step, series)
    known = [key for key in rows if key.startswith("known:")]
    groups = rows.groupby("time")
    least, most = groups["load"].min(), groups["load"].max()
    _check_repeats(rows, least.index[least < most].to_numpy(), series)
    mended["readings in a repeated hour were merged"] = int((least < most).sum())

    stamps = least.index.to_numpy() - step * series.ending
    start = int(stamps[0] // 60 * 60)
    size = int((stamps[-1] - start) // 60 + 1) * (60 // step)

    def placed(values: Any, blank: Any = np.nan) -> np.ndarray:
        grid = np.full((size, *np.shape(values)[1:]), blank)
        grid[(stamps - start) // step] = values
        return grid

    low, high = placed(least), placed(most)
    twice, load = low < high, (low + high) / 2
    if series.cumulative:
        # In a repeated hour the register passes each time twice: first low, then high.
        load = np.r_[np.nan, low[1:] - np.where(twice[1:], low[:-1], high[:-1])]
        mended["intervals in which a register fell were left out"] = int((load < 0).sum())
        load[_around_falls(load, low, WEEK // step)] = np.nan
    if series.timezone:
        doubtful = _doubtful(start + step * np.arange(size), load, twice, series.timezone)
        mended["readings at a clock change were left out"] = int(doubtful.sum())
        load[doubtful] = np.nan
    listed = placed(np.ones(len(stamps), bool), False)
    meter = Meter(start, step, load, placed(groups[known].mean().to_numpy()), listed, +mended)
    return _coarser(meter, series)


def _around_falls(load: np.ndarray, register: np.ndarray, reach: int) -> np.ndarray:
    """Where a register fell, and the leap that goes with a fall if one reading was only wrong."""
    wrong, known = load < 0, np.flatnonzero(np.isfinite(register))
    for place in np.flatnonzero(np.diff(register[known]) < 0) + 1:
        before, after = known[place - 1], known[place : place + reach]
        if place > 1 and register[known[place - 2]] <= register[after[0]]:  # a spike upwards
            wrong[before] = True
        elif len(back := after[register[after] >= register[before]]):  # a dip, such as to zero
            wrong[back[0]] = True
    return wrong


def _closing_midnights(time: np.ndarray) -> np.ndarray:
    """Some files end each date's rows with 00:00, meaning 24:00."""
    runs = np.r_[0, np.cumsum(np.diff(time) != 0)]
    stamps = time[np.r_[True, np.diff(time) != 0]]
    neighbours = np.r_[stamps[:1], stamps[:-1]], np.r_[stamps[1:], stamps[-1:]]
    late = [(other - stamps >= DAY - 60) & (other - stamps < DAY) for other in neighbours]
    closing = (stamps % DAY == 0) & (late[0] | late[1])
    return time + DAY * closing[runs] if closing.sum() == (stamps % DAY == 0).sum() else time


def _on_24_hours(name: str) -> str:
    """`1:30 pm` as `13:30`."""
    return _HALF_DAY.sub(
        lambda it: f"{int(it[1]) % 12 + 12 * (it[3] == 'p')}:{it[2] or '00'}", name
    )


def _slots(table: Table, others: list[str]) -> list[str]:
    """The columns of a day's readings: the largest family, such as `H1` to `H24`, in order."""
    families: dict[tuple[str, str], dict[str, int]] = {}
    for name in table.header:
        if (it := _SLOT.fullmatch(_on_24_hours(name.lower()))) and plain_name(name) not in map(
            plain_name, others
        ):
            families.setdefault((it[1], it[4]), {})[name] = 100 * int(it[2]) + int(it[3] or 0)
    slots = max(families.values(), key=len, default={})
    if len(slots) not in (24, 48, 96):
        raise CoveyError(
            f"{table.name}: series.layout 'day-per-row' needs 24, 48 or 96 columns named by time "
            f"or number, such as 00:30 or H1. It has {len(slots)}: {listing(slots, 4)}."
        )
    last = list(slots)[-1]  # a day's last interval may be named by the midnight that ends it
    closing = slots[last] == 0 and list(slots.values())[:-1] == sorted(slots.values())[1:]
    return list(slots) if closing else sorted(slots, key=slots.__getitem__)


def _check_clock(rows: Any, step: int, series: Series) -> None:
    time, source = rows["time"].to_numpy(), rows["source"]
    if (off := time % step != 0).any():
        raise CoveyError(
            f"{source.iloc[off.argmax()]}: the reading at {spelled(time[off][0])} is off the "
            f"{step}-minute clock of the others. Give each meter one interval."
        )
    if np.ptp(time) > limits.METER_YEARS * 366 * DAY:
        raise CoveyError(
            f"{source.iloc[0]}: the readings run from {spelled(time.min())} to "
            f"{spelled(time.max())}, over {limits.METER_YEARS} years. Look for a mistyped date."
        )
    if (minutes := series.minutes or 60) % step:
        raise CoveyError(
            f"{source.iloc[0]} has readings every {step} minutes, but series.minutes is {minutes}."
        )
    if minutes != step and not series.readings:
        raise CoveyError(
            f"{source.iloc[0]} has readings every {step} minutes, to be joined into {minutes}. Set "
            "series.readings: 'power' (kW) is averaged, and 'energy' (kWh) is added up."
        )


def _check_repeats(rows: Any, repeated: np.ndarray, series: Series) -> None:
    """Two loads for one time are a clock going back, or else two meters taken for one."""
    if not len(repeated):
        return
    clash = rows[rows["time"].isin(repeated)]
    hour, apart = repeated % DAY, np.diff(repeated)
    wrong = (_NIGHT[1] < hour) & (hour < _NIGHT[0])
    wrong |= clash.groupby("time")["load"].nunique().to_numpy() > 2
    first = np.r_[True, apart > 300 * DAY]
    wrong |= repeated - repeated[first][np.cumsum(first) - 1] >= 60
    if wrong.any():
        time = repeated[wrong][0]
        files = listing(dict.fromkeys(clash["source"][clash["time"] == time]), 2)
        raise CoveyError(
            f"{files}: there are different loads for {spelled(time)}, which no clock change "
            "explains. If they are of different meters, name the column or field in series.meter "
            "('file' for a meter a file); if not, remove one."
        )


def _doubtful(starts: np.ndarray, load: np.ndarray, twice: np.ndarray, zone: str) -> np.ndarray:
    """Files with 24 rows for every day put 0 in the skipped hour, and may sum the repeated one."""
    skipped, repeated = times.clock_changes(starts, zone)
    # The hour before the jump ends at a time that never came, so some call that the skipped one.
    before = np.isin(starts + 60, starts[skipped]) & (load == 0)
    lone = repeated & ~np.isin(starts // DAY, starts[twice] // DAY)
    return (skipped | before | lone) & ~np.isnan(load)


def _coarser(meter: Meter, series: Series) -> Meter:
    minutes = series.minutes or 60
    if (count := minutes // meter.minutes) == 1:
        return meter
    load = meter.load.reshape(-1, count).sum(axis=1) / (count if series.readings == "power" else 1)
    known = pd.DataFrame(meter.known).groupby(np.arange(len(meter.load)) // count).mean().to_numpy()
    listed = meter.listed.reshape(-1, count).sum(axis=1) > 0
    return Meter(meter.start, minutes, load, known, listed, meter.mended)
