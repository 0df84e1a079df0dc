"""Exports that would otherwise be misread without a word."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covey
from covey.data.loading import load_clients

HOURS = pd.date_range("2024-01-01", periods=24 * 12, freq="h")
LOADS = 1.0 + np.arange(len(HOURS)) % 24 + np.arange(len(HOURS)) // 24


def loads(frame, **series):
    """The loads that became targets, by the start of their interval."""
    Path("meters").mkdir(exist_ok=True)
    frame.to_csv("meters/m.csv", index=False)
    data = {"format": "table", "path": "meters", "pattern": "*.csv"}
    experiment = covey.load({"data": data, "series": series, "split": {"kind": "none"}})
    (own,) = load_clients(experiment, {}, 1).clients.values()
    return dict(zip(own["train"].loads["time"], own["train"].loads["actual"], strict=True))


@pytest.fixture
def clean():
    return loads(pd.DataFrame({"ts": HOURS, "kwh": LOADS}), time="ts", load="kwh")


def test_columns_on_a_twelve_hour_clock(clean):
    frame = pd.DataFrame(LOADS.reshape(-1, 24), columns=HOURS[:24].strftime("%I:%M %p"))
    assert loads(frame.assign(Date=HOURS[::24]), date="Date", layout="day-per-row") == clean


@pytest.mark.parametrize("order", [1, -1])
def test_a_day_that_ends_at_its_own_midnight(clean, order):
    ends = (HOURS + pd.Timedelta("1h")).strftime("%H:%M")
    frame = pd.DataFrame({"Date": HOURS.date, "Time": ends, "kwh": LOADS})[::order]
    assert loads(frame, time=["Date", "Time"], load="kwh", stamp="end") == clean


@pytest.mark.parametrize("wrong", [0, 999_999])
def test_one_wrong_reading_of_a_register_is_no_load(clean, wrong):
    register = 50_000 + np.cumsum(LOADS)
    register[-30] = wrong
    frame = pd.DataFrame({"ts": HOURS + pd.Timedelta("1h"), "kwh": register})
    found = loads(frame, time="ts", load="kwh", readings="cumulative")
    assert found.items() < clean.items()
    assert len([time for time in list(clean)[-48:] if time not in found]) == 2
