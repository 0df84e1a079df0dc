"""A meter's forecasting records. None sees a load within its horizon, or needs fitting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from covey.data.tables.calendars import is_holiday, weekday
from covey.data.tables.meters import Meter
from covey.experiment.table_settings import DAY, WEEK, Forecast
from covey.statistics.forecasts import LOADS, relative

LEAST_DAYS = 4  # of the last seven, with a reading at the same time of day
_CARRIED_HOURS = 3  # for which a known column's last value stands in for missing ones
_KNOTS = np.array([-0.2, 0.2, 0.45])  # where a known column's effect may bend, in -1 to 1


@dataclass(frozen=True)
class Records:
    """Model inputs, targets and `LOADS`, for the intervals that have enough history."""

    x: np.ndarray
    y: np.ndarray
    loads: np.ndarray


def records(meter: Meter, forecast: Forecast, wanted: np.ndarray) -> Records:
    """The records of the intervals that `wanted` marks."""
    past = _Past(meter, forecast, np.flatnonzero(wanted))
    loads = np.zeros(len(past.rows), LOADS)
    loads["time"], loads["actual"] = meter.starts[past.rows], meter.load[past.rows]
    loads["last_week"] = past.at(meter.load, WEEK)
    build = _relative if forecast.features == "relative" else _khan
    x, y = build(past, loads)
    # A meter that has exported lately may do so again; any other cannot go below zero.
    exports = past.at(past.mean((meter.load < 0) * 1.0, WEEK, least=0), forecast.horizon) > 0
    loads["floor"] = np.where(exports, -np.inf, 0)
    usable = ~np.isnan(x).any(axis=1) & ~np.isnan(loads["level"])
    return Records(x[usable].astype(np.float32), y[usable].astype(np.float32), loads[usable])


class _Past:
    """Looks back from some of a meter's intervals."""

    def __init__(self, meter: Meter, forecast: Forecast, rows: np.ndarray) -> None:
        self.meter, self.forecast, self.rows = meter, forecast, rows
        self.hour = 60 // meter.minutes
        self.days, minute = np.divmod(meter.starts, 60 * DAY)
        self.clock = minute / (60 * DAY)
        # One day more at each end, since the calendar is known ahead.
        self._span = np.arange(self.days[0] - 1, self.days[-1] + 2)
        self._holiday = is_holiday(self._span, forecast)
        low, high = np.array(list(forecast.known.values())).reshape(-1, 2).T
        carried = pd.DataFrame(meter.known).ffill(limit=_CARRIED_HOURS * self.hour).to_numpy(float)
        self.known = (2 * (carried - low) / (high - low) - 1).clip(-1, 1)

    def at(self, values: np.ndarray, hours: int = 0) -> np.ndarray:
        """For each row, the value so many hours before; NaN before the meter's first."""
        earlier = self.rows - hours * self.hour
        taken = values[earlier.clip(0)].astype(float)
        taken[earlier < 0] = np.nan
        return taken

    def mean(self, values: np.ndarray, hours: int, least: float = 0.5) -> np.ndarray:
        """The mean over the hours up to each interval, if at least that share is there."""
        window = hours * self.hour
        rolling = pd.DataFrame(values).rolling(window, max(1, round(window * least)))
        return rolling.mean().to_numpy().reshape(values.shape)

    def holiday(self, shift: int = 0) -> np.ndarray:
        """Whether the day so many days after each interval's is a holiday."""
        return self._holiday[self.days + shift - self._span[0]]

    def off(self, shift: int = 0) -> np.ndarray:
        """Whether that day is a holiday or in the weekend."""
        return self.holiday(shift) | (weekday(self.days + shift) >= 5)


def _relative(past: _Past, loads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How this interval differs from the same time on the last seven usable days.

    The load is given as its distance from those days' mean, and so is each of its causes. A
    linear model of these is already a good forecast. A missing day drops out of both sides.
    """
    load, horizon = past.meter.load, past.forecast.horizon
    lags = [DAY * (past.forecast.first_day + day) for day in range(7)]
    same_time = np.stack([past.at(load, lag) for lag in lags], axis=1)
    there = ~np.isnan(same_time)

    def usual(values: np.ndarray) -> np.ndarray:
        total, count = np.zeros((2, len(past.rows), *values.shape[1:]))
        for lag, present in zip(lags, there.T, strict=True):
            earlier = past.at(values, lag)
            earlier[~present] = np.nan
            total += np.nan_to_num(earlier)
            count += ~np.isnan(earlier)
        return total / np.where(count > 0, count, np.nan)

    def contrasts(values: np.ndarray) -> list[np.ndarray]:
        mean = usual(values)
        latest = np.nan_to_num(past.at(values, lags[0]) - mean) * there[:, :1]
        return [past.at(values) - mean, latest]

    def surprise(values: np.ndarray) -> np.ndarray:
        """The latest usable value, less those at its time of day on the six days before."""
        before = np.stack([past.at(values, horizon + DAY * day) for day in range(1, 7)], axis=1)
        return past.at(values, horizon) - pd.DataFrame(before).mean(axis=1).to_numpy()

    base = loads["base"] = np.where(there.sum(axis=1) >= LEAST_DAYS, usual(load), np.nan)
    level = loads["level"] = past.at(past.mean(np.abs(load), WEEK), horizon)
    week = past.at(past.mean(load, WEEK), horizon)
    distances = [
        same_time[:, 0] - base,
        same_time[:, 1] - base,
        past.at(load, WEEK) - base,
        past.at(past.mean(load, DAY), horizon) - week,
        surprise(load),
        surprise(past.mean(load, 4)),
    ]
    own = np.nan_to_num(relative(np.stack(distances, axis=1), level[:, None]))
    shape = relative(base - week, level) / 2
    shape[np.isnan(base)] = np.nan
    parts = [own, shape, past.at(_waves(past.clock, 2)) / 2, *contrasts(_days_off(past))]
    for column in past.known.T:
        parts += [past.at(column), *contrasts(_responses(past, column))]
    return np.column_stack(parts), relative(loads["actual"] - base, level)


def _days_off(past: _Past) -> np.ndarray:
    """Terms for how a day off reshapes its own load, the night after it and the evening before."""
    bridge = ~past.off() & past.off(-1) & past.off(1)  # such as the Friday after a holiday
    off, rest = past.off() + 0.5 * bridge, past.holiday() | (weekday(past.days) == 6)
    early, late = (1 - past.clock) ** 4, past.clock**2
    reshaped = off[:, None] * _waves(past.clock, 3)
    return np.c_[off, reshaped, rest, rest * late, past.off(-1) * early, past.off(1) * late]


def _responses(past: _Past, column: np.ndarray) -> np.ndarray:
    """Terms for a known column's effect, which bends (heating, cooling) and lingers (buildings)."""
    views = [column, past.mean(column, 4, least=0), past.mean(column, DAY, least=0)]
    terms = [np.c_[view, np.maximum(view[:, None] - _KNOTS, 0)] for view in views]
    return 3 * np.hstack(terms)  # weather moves by a tenth of its range from day to day


def _khan(past: _Past, loads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Khan's Table 3.1, with loads in their own units and the day and hour one-hot."""
    load, forecast = past.meter.load, past.forecast
    loads["base"] = np.nan
    loads["level"] = past.at(past.mean(np.abs(load), DAY), forecast.horizon)
    columns = [
        past.at(past.known, 1),
        np.eye(7)[weekday(past.days[past.rows])],
        np.eye(DAY)[past.meter.starts[past.rows] // 60 % DAY],
        past.at(past.off()),
        past.at(past.mean(load, DAY), forecast.horizon),
        past.at(load, DAY * forecast.first_day),
        past.at(load, WEEK),
    ]
    return np.column_stack(columns), loads["actual"]


def _waves(phase: np.ndarray, count: int) -> np.ndarray:
    angles = 2 * np.pi * phase[:, None] * np.arange(1, count + 1)
    return np.hstack([np.sin(angles), np.cos(angles)])
