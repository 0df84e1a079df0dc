"""Federated filtering on the public glucose and motion recordings."""

import numpy as np
import pandas as pd
import pytest

from covey import filtering
from covey.filtering import recordings
from covey.filtering.columns import Layout

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("path", "layout", "holds", "most"),
    [
        ("forth_trace", Layout(["2-7"]), (0.264, 0.151, 0.072, 0.041), 0.75),
        ("cgm/example_data_hall.csv", Layout(["gl"], "id"), (0.238, 0.110, 0.044, 0.022), 0.86),
    ],
)
def test_fewer_messages_than_hold_and_a_tolerance_kept(public, path, layout, holds, most):
    streams = recordings.read(public / path, layout).streams
    for delta, known in zip((0.25, 0.5, 1.0, 1.5), holds, strict=True):
        hold = filtering.replay(streams, delta, deviations=True, predictors=["hold"])
        ours = filtering.replay(streams, delta, deviations=True)
        shares = [it.mean(axis=0) for it in hold.sent.values()]
        assert np.mean(shares) == pytest.approx(known, abs=0.002)
        assert ours.messages <= (most if delta == 0.25 else 1) * hold.messages
        assert ours.errors["outside_delta"] == 0
    assert filtering.replay(streams, tolerance=0.01).eigenvalue_error <= 0.01


def test_the_file_that_is_written(public):
    path = public / "cgm/example_data_hall.csv"
    summary = filtering.replay_files(path, "gl", 5, device="id", out="out", report=False)
    truth, known = pd.read_csv(path), pd.read_csv("out/reconstructed.csv")
    assert known.drop(columns="gl").equals(truth.drop(columns="gl"))
    assert (known.gl - truth.gl).abs().max() <= 5 and summary["samples"] == len(truth)


def test_mhealth(public):
    summary = filtering.replay_files(
        public / "mhealth_excerpt", "1-3,18-20", 0.5, out="out", report=False
    )
    assert (summary["devices"], summary["samples"], summary["outside_delta"]) == (2, 72 * 6, 0)
