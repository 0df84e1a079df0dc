"""How a body moves in each activity: the paths of a torso, a hand and a foot."""

from collections.abc import Callable

import numpy as np

REFLECTIVITY = np.array([1.0, 0.3, 0.35])
"""Of the torso, hand and foot."""

_STANDING = np.array([[0, 0, 1.2], [0.3, 0, 1.0], [0.1, 0, 0.2]])
_FORWARD, _UP = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])

# From times, at the person's own pace and zero at mid-recording, to `[times, parts, 3]` metres.
Motion = Callable[[np.ndarray], np.ndarray]


def _ease(t: np.ndarray, seconds: float) -> np.ndarray:
    return np.asarray(1 - np.cos(np.pi * np.clip(t / seconds + 0.5, 0, 1))) / 2


def _cycle(t: np.ndarray, seconds: float) -> np.ndarray:
    return np.asarray(1 - np.cos(2 * np.pi * t / seconds)) / 2


def _only(*parts: float) -> np.ndarray:
    return np.array(parts)[:, None]


def _gait(t: np.ndarray, speed: float, steps: float) -> np.ndarray:
    angle = speed * t  # round a circle of one metre
    around = np.cos(angle) * _FORWARD + np.sin(angle) * np.array([0, 1.0, 0])
    return np.asarray(around + np.sin(np.pi * steps * t) * _only(0, -0.2, 0.3) * _FORWARD)


MOTIONS: dict[str, Motion] = {
    "still": lambda t: 0 * t * _STANDING,
    "walk": lambda t: _gait(t, speed=0.5, steps=1.6),
    "wave": lambda t: (np.sin(2 * np.pi * t) * _only(0.01, 0.2, 0)) * (_FORWARD + _UP),
    "sit-down": lambda t: _ease(t, 2.0) * _only(1, 1, 0) * -(0.3 * _FORWARD + 0.45 * _UP),
    "pick-up": lambda t: (
        (_ease(t + 0.8, 1.4) - _ease(t - 0.8, 1.4))
        * _only(0.6, 1, 0)
        * (0.4 * _FORWARD - 0.8 * _UP)
    ),
    "fall": lambda t: _ease(t, 0.8) * _only(1, 0.8, 0.1) * (_FORWARD - _UP),
}

_SEATED = _only(1, 1, 0) * -(0.3 * _FORWARD + 0.45 * _UP)

ROUTINES: dict[str, Motion] = {
    "sit-stand": lambda t: _cycle(t, 4.0) * _SEATED,
    "eat-drink": lambda t: (
        _SEATED + _cycle(t, 3.0) * _only(0.05, 1, 0) * (0.3 * _UP - 0.2 * _FORWARD)
    ),
    "work": lambda t: _SEATED + (_cycle(t, 0.4) + 2 * _cycle(t, 3.3)) * _only(0.1, 1, 0) * 0.02,
    "rest": lambda t: _SEATED + _cycle(t, 7.0) * _only(1, 1, 0) * 0.02 * _FORWARD,
}
"""Van der Linden's activities, which go on for as long as a recording lasts."""


def move(activity: str, times: np.ndarray, pace: float, random: np.random.Generator) -> np.ndarray:
    """Where each part is at each time, around the spot where the person stands."""
    t = times[:, None, None]
    body = _STANDING + (MOTIONS | ROUTINES)[activity]((t - t.mean() - random.uniform(-1, 1)) * pace)
    body = body + 0.003 * np.sin(2 * np.pi * 0.25 * t + random.uniform(0, 7)) * _FORWARD  # breath
    heading = random.uniform(0, 2 * np.pi)
    cos, sin = np.cos(heading), np.sin(heading)
    return np.asarray(body @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))
