"""Part gravity from the body's own movement, and tell from it how a device lies."""

import numpy as np

from covey.experiment.signal_settings import GRAVITY_CUTOFF, Signal

_ORDER = 3


def low_pass(windows: np.ndarray, cutoff: float, rate: float) -> np.ndarray:
    """A Butterworth filter run forwards and back along the last axis, mirrored at both ends.

    The cosine transform does exactly that, and has no start to settle from.
    """
    from scipy.fft import dct, idct

    length = windows.shape[-1]
    ratio = np.tan(np.pi / 2 * np.arange(length) / length) / np.tan(np.pi * cutoff / rate)
    return np.asarray(idct(dct(windows.astype(np.float64)) / (1 + ratio ** (2 * _ORDER))))


def tilt(gravity: np.ndarray) -> np.ndarray:
    """The angle of each axis above the level, in radians. Unlike roll, it never jumps by a turn.

    >>> np.degrees(tilt(np.array([[[0.0], [1.0], [-1.0]]]))).round().ravel().tolist()
    [0.0, 45.0, -45.0]
    """
    return np.asarray(np.arcsin(np.clip(_unit(gravity), -1, 1)))


def upright(vectors: np.ndarray, gravity: np.ndarray) -> np.ndarray:
    """The part along gravity and the size of the rest, which do not depend on how a device lies.

    >>> upright(np.array([[[3.0], [4.0], [-2.0]]]), np.array([[[0.0], [0.0], [9.8]]])).tolist()
    [[[-2.0], [5.0]]]
    """
    up = _unit(gravity)
    along = (vectors * up).sum(1, keepdims=True)
    return np.concatenate([along, np.linalg.norm(vectors - along * up, axis=1, keepdims=True)], 1)


def with_gravity(windows: np.ndarray, signal: Signal) -> np.ndarray:
    """`[windows, channels, time]` with the channels that the two steps add, device by device."""
    own, added = windows.copy(), []
    cutoff = signal.gravity_cutoff or GRAVITY_CUTOFF
    for device in signal.devices:
        accelerometer, *others = (slice(first - 1, first + 2) for first in device)
        gravity = low_pass(windows[:, accelerometer], cutoff, signal.rate)
        body = windows[:, accelerometer] - gravity
        if signal.gravity:
            own[:, accelerometer] = body
            added.append(gravity)
        if signal.orientation:
            added.append(tilt(gravity))
            added += [upright(it, gravity) for it in (body, *(windows[:, at] for at in others))]
    return np.concatenate([own, *added], axis=1, dtype=np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    size = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(size > 0, size, 1))
