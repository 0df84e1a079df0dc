"""The least motion that each class shows, from sums that clients add.

Most motion features describe a movement's form, whatever its size. A model that has never seen a
still person can so take a twitch for a fall. The floor rules that out without such recordings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.experiment.schema import Experiment

PEAK = 15
"""Among the `motion` features, the logarithm of the strongest change over the shortest lag."""
_MISSED = 0.001  # of a class's new recordings would lie under its floor, were their peaks normal


@dataclass(frozen=True)
class Floors:
    """Which value of a window is its motion, and each class's least, if it has one."""

    feature: int
    levels: list[float | None]

    def reached(self, x: np.ndarray) -> np.ndarray:
        """Whether each unscaled window has enough motion for each class."""
        levels = [-np.inf if level is None else level for level in self.levels]
        return np.asarray(x[:, self.feature] >= np.array(levels))

    def applied(self, x: np.ndarray, probabilities: np.ndarray, positive: int) -> np.ndarray:
        """Of two classes, give the other one every window with too little motion for `positive`."""
        return np.where(self.reached(x)[:, [positive]], probabilities, np.arange(2) != positive)


def wanted(experiment: Experiment) -> bool:
    """Whether a run fits floors. Under privacy, their sums would leave without noise."""
    described = bool(experiment.signal and "motion" in experiment.signal.features)
    return described and not experiment.privacy and experiment.evaluation.motion_floor is not False


def feature(experiment: Experiment, values: int) -> int:
    """The place of the peak motion in a window of so many values."""
    signal = experiment.signal
    assert signal
    order = sorted(signal.features, key=lambda name: name != signal.lda)
    fixed, with_one = (sum(signal.width(it, n) for it in order) for n in (0, 1))
    channels = (values - fixed) // max(1, with_one - fixed)
    return PEAK + sum(signal.width(it, channels) for it in order[: order.index("motion")])


def sums(motion: np.ndarray, y: np.ndarray, unit: np.ndarray, classes: int) -> np.ndarray:
    """For each class index, the count, sum and summed squares of its units' peak motion.

    A unit is a recording, or else a window.
    """
    found = np.zeros((classes, 3))
    for index in np.unique(y):
        own, peaks = y == index, np.full(unit.max() + 1, -np.inf)
        np.maximum.at(peaks, unit[own], motion[own])
        found[index] = (peaks[np.isfinite(peaks), None] ** np.arange(3)).sum(0)
    return found


def fit(place: int, clients: Sequence[np.ndarray]) -> Floors:
    """The lower end of a prediction interval, which is far down if a class has few examples."""
    from scipy.special import stdtrit

    levels: list[float | None] = []
    for count, total, squares in np.sum(clients, 0):
        if count < 2:
            levels.append(None)
            continue
        variance = max(squares - total**2 / count, 0) / (count - 1) * (1 + 1 / count)
        levels.append(float(total / count + stdtrit(count - 1, _MISSED) * variance**0.5))
    return Floors(place, levels)
