"""Falls in real captures."""

from statistics import mean

import pytest

import covey

pytestmark = pytest.mark.acceptance


def test_falls_of_a_new_person_are_found(public):
    data = public / "csi-activity"
    results = [
        covey.run("csi-falls", data=data, set={"split.holdout.person": person}, out=person)
        for person in ("p1", "p2", "p3", "p4", "p5")
    ]
    # One seed, so these leave room below the means that benchmarks/falls.py gives.
    assert mean(result.metrics["recall"] for result in results) > 0.85
    assert mean(result.metrics["precision"] for result in results) > 0.8

    files = sorted(data.glob("*/*/p1_*.dat"))
    alarms = sum(it.prediction == "fall" for it in covey.predict(results[0], files))
    assert alarms == sum(row[0] for row in results[0].summary["scores"]["test"]["confusion"])
