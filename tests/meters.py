"""Made-up meter exports."""

from pathlib import Path

import numpy as np
import pandas as pd

import covey
from covey.data.loading import load_clients
from covey.data.samples import join


def readings(days=28, minutes=60, start="2021-01-04", seed=0, size=100.0):
    """A load with a daily shape, quiet weekends, heating and noise."""
    random = np.random.default_rng(seed)
    time = pd.date_range(start, periods=days * 1440 // minutes, freq=f"{minutes}min")
    elapsed = np.arange(len(time)) * minutes / 1440
    temp = np.interp(elapsed, np.arange(days + 1), random.normal(8, 6, days + 1))
    shape = 1 - 0.3 * np.cos(2 * np.pi * elapsed) - 0.2 * (time.day_of_week >= 5)
    load = size * (shape + 0.02 * np.maximum(15 - temp, 0) + random.normal(0, 0.01, len(time)))
    return pd.DataFrame({"time": time, "kW": np.round(load, 2), "temp": temp.round(1)})


def settings(**sections):
    """An experiment for such files. A key given as `None` is removed."""
    table = {
        "data": {"format": "table"},
        "series": {"time": "time", "load": "kW"},
        "forecast": {"known": {"temp": [-20, 40]}},
    }
    for name, keys in sections.items():
        table[name] = {k: v for k, v in (table.get(name, {}) | keys).items() if v is not None}
    return table


def save(frame, path="m.csv", **options):
    Path(path).parent.mkdir(exist_ok=True)
    frame.to_csv(path, index=False, **options)
    return path


def loaded(path, **sections):
    return load_clients(covey.load(settings(**sections), {"data.path": str(path)}), {}, 1)


def records(path, **sections):
    """Every record of every client, unsplit."""
    clients = loaded(path, split={"kind": "none"}, **sections).clients
    return join([data["train"] for data in clients.values()])


def by_time(samples, key="actual"):
    return pd.Series(samples.loads[key], pd.to_datetime(samples.loads["time"], unit="m"))


def assert_same(one, other):
    np.testing.assert_array_equal(one.loads["time"], other.loads["time"])
    np.testing.assert_allclose(one.loads["actual"], other.loads["actual"], rtol=1e-6)
    np.testing.assert_allclose(one.x["x"], other.x["x"], atol=1e-5)
