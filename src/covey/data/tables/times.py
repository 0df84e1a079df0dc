"""Dates and times as people write them, as minutes from 1970 on the local clock."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd

from covey.data.tables.numbers import BLANKS
from covey.data.tables.table import Table

DAY = 1440  # minutes

_EPOCH = date(1970, 1, 1)
_CLOCK = re.compile(
    r"(?:(?<![\d:])|^)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+")
_HOUR = re.compile(r"(?:he? ?)?(\d\d?)(?:[.,]0+|:00(?::00)?)?\s?[x*ab]?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d| \d\d?\.\d\d\.\d\d$|T\d{6}")
_COMPACT = re.compile(r"^((?:19|20)\d{6})[t _]?(\d\d)(\d\d)(\d\d)?(?=z?$|[-+])")
_DOTTED_CLOCK = re.compile(r"(?<=\d\d )(\d\d?)[.h](\d\d)(?:\.(\d\d))?$")
_SERIAL = re.compile(r"[1-9]\d{4}(?:[.,]\d+)?")  # a spreadsheet's days
_SERIAL_ZERO = date(1899, 12, 30)
_UNIX = re.compile(r"(1\d{9})(?:\d{3}|\.\d+)?")  # seconds or milliseconds
_EXAMPLE = "Write it as 2024-01-31 17:00, or remove the row."


def timestamps(table: Table, names: Sequence[str], timezone: str | None) -> np.ndarray:
    """From one column, or from a date and a time of day. An offset is moved into `timezone`."""
    codes, texts = table.distinct(names[-1])
    days, minutes, offsets = zip(*_separate_each(texts), strict=True)
    clock, offset = np.array(minutes)[codes], np.array(offsets)[codes]
    if len(names) > 1:
        timeless = np.array([not _CLOCK.search(text.casefold()) for text in texts])[codes]
        clock[timeless] = np.nan
    if np.isnan(clock).any():
        raise table.fault(names[-1], np.isnan(clock), f"which is no time of day. {_EXAMPLE}")
    day = dates(table, names[0]) if len(names) > 1 else _days(table, names[0], codes, days)
    local = day + np.round(clock).astype(np.int64)
    if timezone and (zoned := ~np.isnan(offset)).any():
        local[zoned] = from_utc(local[zoned] - offset[zoned].astype(np.int64), timezone)
    return local


def seconds(table: Table, name: str) -> np.ndarray:
    """Unix seconds, or seconds from the first midnight if there is no date; NaN for blanks.

    A time without an offset is taken to be in UTC.
    """
    codes, texts = table.distinct(name)
    if (blank := np.array([text.casefold() in BLANKS for text in texts])[codes]).any():
        found = np.full(len(table), np.nan)
        found[~blank] = np.nan if blank.all() else seconds(table.select(~blank), name)
        return found
    if all(map(_ISO.match, texts)):  # as programs write them, which pandas reads far faster
        stamps = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if not stamps.hasnans:
            return (stamps - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy(float)[codes]
    days, minutes, offsets = zip(*map(_separate, texts), strict=True)
    clock = np.array(minutes) - np.nan_to_num(offsets)
    # Without seconds, 12:30 could be minutes and seconds.
    clock[[not _WITH_SECONDS.search(text) for text in texts]] = np.nan
    if np.isnan(clock).any():
        why = "which is neither a number nor a time such as 2024-01-31 17:00:00.020."
        raise table.fault(name, np.isnan(clock)[codes], why)
    if not any(days):  # after midnight it starts again
        return np.unwrap(60 * clock[codes], period=60 * DAY)
    return 60 * _days(table, name, codes, days) + 60 * clock[codes]


def dates(table: Table, name: str) -> np.ndarray:
    """The midnight that begins each row's day."""
    codes, texts = table.distinct(name)
    return _days(table, name, codes, [_separate(text)[0] for text in texts])


def numbered_hours(
    table: Table, day: np.ndarray, name: str, ending: bool, timezone: str | None
) -> np.ndarray:
    """From each row's day and its hour: 1 to 24 if `ending`, else 0 to 23."""
    codes, texts = table.distinct(name)
    matches = (_HOUR.fullmatch(text.casefold()) for text in texts)
    hour = np.array([int(it[1]) - ending if it else -1 for it in matches])[codes]
    start, counted = day + 60 * hour, np.zeros(len(day), bool)
    if timezone:  # some files count through a day of 23 or 25 hours
        midnight = _to_utc(day, timezone)
        length = (_to_utc(day + DAY, timezone) - midnight) // 60
        for odd in np.unique(day[length != 24]):
            rows = day == odd
            counted[rows] = set(hour[rows]) == set(range(length[rows][0]))
        start[counted] = from_utc(midnight[counted] + 60 * hour[counted], timezone)
    if (wrong := ((hour < 0) | (hour > 23)) & ~counted).any():
        raise table.fault(
            name,
            wrong,
            f"but hours run from {int(ending)} to {23 + ending}. For 0 to 23, set series.stamp to "
            "'start'; for days of 25 hours, series.timezone; for clock times, series.time to both "
            "columns.",
        )
    return start + 60 * ending


def from_utc(minutes: np.ndarray, timezone: str) -> np.ndarray:
    """What the clocks of a zone showed at these instants."""
    return _minutes(_index(minutes).tz_localize("UTC").tz_convert(timezone).tz_localize(None))


def clock_changes(minutes: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Which of these local times the clocks skipped, and which they showed twice."""
    index = _index(minutes)
    skipped = index.tz_localize(timezone, np.ones(len(index), bool), nonexistent="NaT").isna()
    return skipped, index.tz_localize(timezone, "NaT", nonexistent="NaT").isna() & ~skipped


def spelled(minutes: float) -> str:
    """A time for people and spreadsheets.

    >>> spelled(1500)
    '1970-01-02 01:00'
    """
    return str(np.datetime64(int(minutes), "m")).replace("T", " ")


def _separate_each(texts: Sequence[str]) -> Iterator[tuple[str, float, float]]:
    """Programs write the same few times of day after each date, so those are read once."""
    clock = cache(_separate)
    for text in texts:
        rest, minutes, offset = clock(text[11:]) if _ISO.match(text) else ("other", 0, 0)
        yield _separate(text) if rest else (text[:10], minutes, offset)


def _separate(text: str) -> tuple[str, float, float]:
    """The date as written, the minutes into the day or NaN, and the offset from UTC or NaN."""
    text = " ".join(text.casefold().split()).lstrip("'")
    if ":" not in text:
        if _SERIAL.fullmatch(text):
            days, part = divmod(float(text.replace(",", ".")), 1)
            return str(_SERIAL_ZERO + timedelta(days)), DAY * part, np.nan
        if found := _UNIX.fullmatch(text):
            days, part = divmod(int(found[1]) / 60, DAY)
            return str(_EPOCH + timedelta(days)), part, 0.0
        text = _COMPACT.sub(lambda it: f"{it[1]} {it[2]}:{it[3]}:{it[4] or '00'}", text)
        text = _DOTTED_CLOCK.sub(lambda it: f"{it[1]}:{it[2]}:{it[3] or '00'}", text)
    if not (found := _CLOCK.search(text)):
        return text, 0.0, np.nan
    hour, second = int(found["hour"]), float((found["second"] or "0").replace(",", "."))
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p") if hour <= 12 else 99
    minutes = 60 * hour + int(found["minute"]) + second / 60
    offset = 0.0 if found["zone"] else np.nan
    if found["sign"]:
        offset = int(found["sign"] + "1") * (60 * int(found["hours"]) + int(found["minutes"] or 0))
    day = re.sub(r"(?<=\d)t$|[ ,]+(at )?$", "", text[: found.start()])
    return day, minutes if minutes <= DAY else np.nan, offset


def _days(table: Table, name: str, codes: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """One order of day and month must fit the whole column."""
    distinct, order = dict.fromkeys(texts), table.settings.dates
    dotted = all("." in text for text in distinct)  # nobody writes month.day.year
    orders = [order == "day-first"] if order else [True] if dotted else [True, False]
    readings = []
    for day_first in orders:
        parsed = {text: _day(text, day_first) for text in distinct}
        readings.append(np.array([parsed[text] for text in texts]))
    readings.sort(key=lambda days: (np.isnan(days).sum(), np.ptp(days)))
    best, other = readings[0], readings[-1]
    if np.isnan(best).any():
        why = f"which is not a {order or 'valid'} date like the others. {_EXAMPLE}"
        raise table.fault(name, np.isnan(best)[codes], why)
    # Both orders may fit a few days; but only one makes them follow each other.
    unbroken = len(set(best)) > 2 and np.ptp(best) < len(set(best)) <= np.ptp(other)
    if not np.isnan(other).any() and (best != other).any() and not unbroken:
        why = "which can be read two ways. Set data.dates to 'day-first' or 'month-first'."
        raise table.fault(name, (best != other)[codes], why)
    return best.astype(np.int64)[codes] * DAY


def _day(text: str, day_first: bool) -> float:
    text = _WEEKDAY.sub("", text).removesuffix(".")
    if (found := _YEAR_FIRST.fullmatch(text)) and (found[2] or len(text) == 8):
        words, orders = [found[1], found[3], found[4]], ["%Y %m %d"]
    elif found := _YEAR_LAST.fullmatch(text):
        words, orders = [found[1], found[3], found[4]], ["%d %m %Y" if day_first else "%m %d %Y"]
    else:
        words = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
        words = [word[:3] if word.isalpha() else word for word in words]
        orders = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y %m %d"]
    for order in [*orders, *(it.replace(" %Y", " %y") for it in orders)]:
        with suppress(ValueError):
            day = datetime.strptime(" ".join(words), order).date()
            return (day - _EPOCH).days if 1900 <= day.year < 2200 else np.nan
    return np.nan


def _index(minutes: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((minutes * 60).astype("datetime64[s]"))


def _minutes(index: pd.DatetimeIndex) -> np.ndarray:
    return index.to_numpy().astype("datetime64[m]").astype(np.int64)


def _to_utc(minutes: np.ndarray, timezone: str) -> np.ndarray:
    summer = np.ones(len(minutes), bool)
    return _minutes(_index(minutes).tz_localize(timezone, summer, "shift_forward").tz_convert(None))
