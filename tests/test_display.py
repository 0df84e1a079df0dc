"""What `covey inspect` calls things."""

from pathlib import Path

import numpy as np

import covey
from covey.cli.inspecting import show_inspection


def test_a_wearable_has_readings_and_no_transmitters(capsys):
    Path("data/anna").mkdir(parents=True)
    for label in ("sit", "walk"):
        rows = np.column_stack([np.arange(50) / 10, np.random.default_rng(len(label)).random(50)])
        np.savetxt(f"data/anna/{label}.csv", rows, delimiter=",", header="t,x", comments="")
    data = {"format": "sensors", "pattern": "{person}/{label}.csv", "time": "t"}
    data["channels"] = ["x"]
    settings = {"data": data, "signal": {"rate": 10, "window": 1.0}, "split": {"kind": "none"}}
    show_inspection(covey.inspect(settings, data="data"))
    shown = capsys.readouterr().out
    assert "Reading rate: 10.0 Hz" in shown
    assert "acket" not in shown and "ransmitter" not in shown
