"""The least motion that a class shows."""

import numpy as np
import pytest
from scipy import stats

import covey
from covey.data.simulator.logs import log
from covey.errors import CoveyError
from covey.signal.features import describe
from covey.statistics import floors


def test_clients_sums_give_the_pooled_prediction_interval():
    motion = np.random.default_rng(0).normal(size=(41, 3))
    y, unit = (np.arange(41) == 40).astype(int), np.arange(41) // 2
    parts = slice(0, 14), slice(14, 41)
    fitted = floors.fit([0, 1, 2], [floors.sums(motion[it], y[it], unit[it], 3) for it in parts])
    pairs = motion[:40].reshape(20, 2, 3)
    peak, lasting, slow = pairs[np.arange(20), pairs[..., :2].sum(2).argmax(1)].T
    expected = [
        stats.t(19, it.mean(), it.std(ddof=1) * 1.05**0.5).ppf(share)
        for it, share in ((peak, 0.01), (lasting, 0.001), (peak - slow, 0.001))
    ]
    assert fitted.levels == [pytest.approx(expected, abs=0.002), None, None]


def test_a_window_under_any_floor_goes_to_the_other_class():
    fitted = floors.Floors([0, 1, 2], [[0.0, 0.0, 0.0], None])
    x = np.array([[1, 1, 0], [-1, 1, -2], [1, -1, 0], [1, 1, 2]])[..., None]
    found = fitted.applied(x, np.tile([0.8, 0.2], (4, 1)), positive=0)
    assert found.tolist() == [[0.8, 0.2], [0, 1], [0, 1], [0, 1]]


def test_the_features_are_found_behind_others():
    values = np.random.default_rng(0).uniform(1, 2, (40, 2, 3)).astype(np.float32)
    found = []
    for signal in ({}, {"features": ["statistics", "motion", "burst"], "lda": "burst"}):
        experiment = covey.load("csi-falls", {"signal": {"window": 2.0} | signal})
        x = describe(values, np.zeros(1, int), experiment.signal)
        found.append(x[0, floors.feature(experiment, x.shape[1]), 0])
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_stillness_is_no_fall_unless_the_floor_is_off(captures, tmp_path):
    """The threshold is so low that the network alone calls everything a fall."""
    gains = 1 + 0.002 * np.random.default_rng(0).normal(size=(200, 3, 30))
    (still := tmp_path / "still.dat").write_bytes(log(gains + 0j, 50_000 * np.arange(200)))
    settings = {"rounds": 1, "fleet.workers": 1, "signal.window": 6.0, "training.lr": 0}
    settings |= {"evaluation.threshold": 1e-30}
    for changes, expected in (({}, "other"), ({"evaluation.motion_floor": False}, "fall")):
        result = covey.run("csi-falls", data=captures, set=settings | changes, out=expected)
        assert covey.predict(result, still)[0].prediction == expected
    settings |= {"signal.features": "burst", "evaluation.motion_floor": True}
    with pytest.raises(CoveyError, match="motion_floor has no effect"):
        covey.run("csi-falls", data=captures, set=settings, out="refused")
