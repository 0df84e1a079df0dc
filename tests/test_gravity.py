"""The signal steps and the network for wearables."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats
import torch
from scipy.spatial.transform import Rotation

from covey.data.recording import Recording
from covey.data.wearables.triads import with_triads
from covey.data.windows import cut_windows
from covey.experiment.signal_settings import Signal
from covey.models.inertial import Movement
from covey.signal.gravity import low_pass

TIMES = np.arange(200) / 50


def window(values, **steps):
    signal = Signal(**{"rate": 50, "window": 4, "features": "amplitude"} | steps)
    x = cut_windows(Recording(TIMES, values.astype(np.float32)), signal)[0][0]
    channels = values.shape[1] + signal.added_channels
    assert x.size == sum(signal.width(name, channels) for name in signal.features)
    return x


def test_the_filter_is_scipys_butterworth_on_a_mirrored_window():
    x = np.random.default_rng(0).normal(size=128).cumsum()
    endless = np.pad(x, 128 * 20, "symmetric")
    theirs = scipy.signal.sosfiltfilt(scipy.signal.butter(3, 0.3, fs=50, output="sos"), endless)
    np.testing.assert_allclose(low_pass(x, 0.3, 50), theirs[128 * 20 : 128 * 21], atol=1e-8)


def test_gravity_is_parted_from_the_bodys_movement():
    steps = np.cos(2 * np.pi * 2 * (TIMES + 0.01))
    x = window(np.column_stack([steps, 9.8 + 0 * steps, 0 * steps, TIMES]), gravity=True)
    expected = [steps, 0 * steps, 0 * steps, TIMES, 0 * steps, 9.8 + 0 * steps, 0 * steps]
    np.testing.assert_allclose(x, expected, atol=1e-3)


def test_orientation_gives_the_tilt_and_parts_that_no_turning_of_the_device_changes():
    bounce = np.cos(2 * np.pi * 2 * (TIMES + 0.01))
    acc = np.column_stack([0.3 * bounce, 0 * bounce, 1 + 0.4 * bounce])
    gyro = np.tile([3.0, 4.0, -2.0], (200, 1))
    turn = Rotation.from_euler("x", 30, degrees=True)
    x = window(np.hstack([turn.apply(acc), turn.apply(gyro)]), orientation=True, triads=[[1, 4]])
    np.testing.assert_allclose(np.degrees(x[6:9].T), [[0, -30, 60]] * 200, atol=0.01)
    expected = [0.4 * bounce, 0.3 * abs(bounce), -2 + 0 * bounce, 5 + 0 * bounce]
    np.testing.assert_allclose(x[9:], expected, atol=1e-3)


def test_fft_gives_each_waves_amplitude_at_its_frequency():
    wave = 2 + 3 * np.sin(2 * np.pi * 1.5 * TIMES)
    expected = np.zeros(101)
    expected[[0, 6]] = 2, 3
    x = window(wave[:, None], features=["fft", "statistics"])
    np.testing.assert_allclose(x[:101, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("names", "triads"),
    [
        ("ax,ay,az,gx,gy,gz", [[1, 4]]),
        ("hr,Acceleration X (m/s^2),Acceleration Y (m/s^2),Acceleration Z (m/s^2)", [[2]]),
        ("gyroX,gyroY,gyroZ,accX,accY,accZ", [[4, 1]]),
        ("x_acc,y_acc,z_acc,userAccel.x,userAccel.y,userAccel.z", [[1, 4]]),
        ("acc x-axis,acc y-axis,acc z-axis,mag x,mag y,mag z", [[1, 4]]),
        (
            ",".join(
                f"{at}_{it}_{k}" for it in ("acc", "gyr") for at in ("arm", "hip") for k in "xyz"
            ),
            [[1, 7], [4, 10]],
        ),
    ],
)
def test_accelerometers_are_known_by_name(names, triads):
    signal = Signal(gravity=True, features="amplitude")
    assert with_triads(signal, names.split(",")).triads == triads


@pytest.mark.parametrize("length", [2, 50, 128, 300])
def test_movement_matches_plain_statistics_and_stays_finite_when_still(length):
    x = torch.randn(2, 3, length, generator=torch.Generator().manual_seed(0))
    x[1] = 0
    movement = Movement(length)
    measures = movement(x)
    assert measures.shape == (2, movement.width(3))
    assert measures.isfinite().all()
    own, plain = measures[0].reshape(3, -1).numpy(), x[0].numpy()
    np.testing.assert_allclose(own[:, 1], plain.std(1), atol=1e-4)
    np.testing.assert_allclose(own[:, -9:-6] / 1.5, np.corrcoef(plain), atol=1e-3)
    kurtosis = scipy.stats.kurtosis(plain, axis=1, fisher=False)
    np.testing.assert_allclose(np.exp(own[:, 6] / 2 + 1) - 0.1, kurtosis, atol=1e-3)
