"""Motion features."""

import numpy as np
import pytest

from covey.signal.burst import burst_windows
from covey.signal.motion import motion_windows

RANDOM = np.random.default_rng(0)
START = np.zeros(1, int)


def swaying(hertz, rate=20, seconds=9):
    """Three antennas with thirty subcarriers, each swinging in its own phase."""
    phases = np.random.default_rng(1).uniform(0, 7, (3, 30))
    return 10 + np.sin(2 * np.pi * hertz * np.arange(rate * seconds)[:, None, None] / rate + phases)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(), (7,), (3, 30), (2, 57)])
@pytest.mark.parametrize(("rate", "length"), [(20, 1), (20, 40), (100, 150), (0.1, 5)])
@pytest.mark.parametrize(("describe", "count"), [(motion_windows, 153), (burst_windows, 70)])
def test_any_input_gives_finite_features_of_that_window_alone(shape, rate, length, describe, count):
    noise = RANDOM.normal(size=(length + 30, *shape)).astype(np.float32)
    for values in (noise, 0 * noise, 0 * noise + 5, 1e30 * noise, 1.0 * (noise > 1.5)):
        found = describe(values, rate, np.array([0, 7, 30]), length)
        alone = describe(values[7 : 7 + length], rate, START, length)
        assert found.shape == (3, count, 1)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found[1], alone[0], rtol=1e-4, atol=1e-4)


def test_antenna_order_changes_nothing_and_gain_control_is_not_motion():
    values = swaying(1) + RANDOM.normal(0, 0.1, (180, 3, 30))
    features = motion_windows(values, 20, START, 180)
    np.testing.assert_allclose(
        motion_windows(7 * values[:, ::-1], 20, START, 180), features, atol=1e-4
    )
    gained = motion_windows(values * RANDOM.uniform(0.5, 2, (180, 1, 1)), 20, START, 180)
    np.testing.assert_allclose(gained[0, :77], features[0, :77], atol=1e-4)


def test_a_burst_that_comes_back_differs_from_one_that_goes_on():
    phases, t = np.random.default_rng(1).uniform(0, 7, (3, 30)), np.linspace(-9, 9, 180)
    onward, back = (
        burst_windows(10 + np.sin(2 * way[:, None, None] + phases), 20, START, 180)[0, :, 0]
        for way in (np.tanh(t), np.exp(-(t**2)))
    )
    least_retracing = -3
    assert back[least_retracing] < -1 < onward[least_retracing]


def test_strength_follows_the_square_of_a_slow_movements_speed():
    slow, fast = (motion_windows(swaying(hertz), 20, START, 180)[0, 6, 0] for hertz in (0.5, 1))
    assert fast - slow == pytest.approx(np.log(4), abs=0.05)
