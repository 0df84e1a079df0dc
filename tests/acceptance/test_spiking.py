"""Spiking networks on real recordings."""

from pathlib import Path

import pytest

import covey

pytestmark = pytest.mark.acceptance

BASE = Path(__file__).parents[2] / "reproductions/khan-spiking/base.toml"


def test_an_s_lstm_learns_activities_and_keeps_firing(public):
    short = {"rounds": 3, "fleet.workers": 1}
    result = covey.run(BASE, data=public / "hapt", set=short, out="run")
    assert result.metrics["accuracy"] > 0.85
    spikes = result.summary["scores"]["test"]["spikes"]
    assert [0.05 < layer["rate"] < 0.6 for layer in spikes["layers"].values()] == [True, True]
    assert 0 < spikes["microjoules"] < spikes["dense_microjoules"]
