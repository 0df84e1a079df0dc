"""Real recordings from worn sensors."""

import numpy as np
import pytest

import covey

pytestmark = pytest.mark.acceptance


def test_the_recipe_from_raw_files_to_an_exported_model(public):
    overrides = {"rounds": 10, "fleet.workers": 1}
    result = covey.run("wearable-activity", data=public / "hapt", set=overrides, out="run")
    held = result.facts.holdings.values()
    assert sum(sum(own.samples.values()) for own in held) == 10_411
    assert len(result.summary["scores"]["test"]["per_client"]) == 9
    assert result.metrics["accuracy"] > 0.913  # the centralised forest
    covey.export("run", "bundle")
    file = public / "hapt/RawData/gyro_exp03_user02.txt"
    ours, exported = (covey.predict(it, file, windows=True) for it in ("run", "bundle"))
    assert [it.prediction for it in ours] == [it.prediction for it in exported]
    table = np.loadtxt(public / "hapt/RawData/labels.txt")
    first, last = table[(table[:, 0] == 3) & (table[:, 2] == 6)][0, 3:] / 50
    assert {it.prediction for it in ours if first <= it.start and it.end <= last} == {"LAYING"}


def inspected(data, **signal):
    return covey.inspect({"data": data, "signal": signal, "split": {"kind": "none"}})


def test_realworld_lasts_while_every_sensor_runs(public):
    data = {"format": "realworld", "path": public / "realworld", "sensors": ["acc", "gyr", "mag"]}
    (traffic,) = inspected(data).findings.traffic.values()
    times = [np.loadtxt(it, delimiter=",")[:, 1] for it in public.glob("realworld/*.csv")]
    shared = min(it.max() for it in times) - max(it.min() for it in times)
    assert traffic.seconds == pytest.approx(shared / 1000, abs=0.1)


def test_mhealth_has_twelve_activities(public):
    found = inspected({"format": "mhealth", "path": public / "mhealth_excerpt"}, window=0.06)
    assert (list(found.clients), len(found.classes)) == (["1", "2"], 12)


def test_forth_trace_is_read_as_a_users_own_tables(public):
    data = {"format": "sensors", "path": public / "forth_trace", "pattern": "part{person}/*.csv"}
    data |= {"header": False, "channels": [2, 3, 4], "time": 11, "time_unit": "ms", "label": 12}
    found = inspected(data | {"only": {"person": 10, "label": [1, 2, 4, 6]}})
    (traffic,) = found.findings.traffic.values()
    assert found.classes == ["1", "2", "4", "6"]
    assert (round(traffic.rate, 1), round(traffic.silence)) == (51.2, 63)
