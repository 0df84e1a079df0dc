"""The medical recipe on real scans, cut short."""

import pytest

import covey

pytestmark = pytest.mark.acceptance


def test_a_few_rounds_learn_covid_radiographs(public):
    short = {"rounds": 15, "images.size": 32, "model.hidden": [16, 32, 64]}
    result = covey.run("medical-images", data=public / "covid_radiography", set=short, out="run")
    assert result.metrics["accuracy"] > 0.75  # chance is 0.5; benchmarks/medical.py runs it in full
