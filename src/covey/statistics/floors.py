"""The least motion that each class shows, from sums that clients add.

Most motion features describe a movement's form, whatever its size. A model that has never seen a
still person can so take a twitch for a fall. The floors rule that out without such recordings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.experiment.schema import Experiment

# Among the `motion` features, logarithms of the change over 0.05 s at its peak and in the busiest
# tenth of the window, and of the change over 0.8 s at its peak.
_FEATURES = (15, 12, 17)
# From those to how strong a movement is, how sustained, and how fast.
_MEASURES = np.array([[1, 0, 0], [0, 1, 0], [1, 0, -1]]).T
# The share of a class's new recordings that would lie under each floor, were the measure normal.
# The last two have longer tails than that.
_MISSED = np.array([0.01, 0.001, 0.001])


@dataclass(frozen=True)
class Floors:
    """Which values of a window tell its motion, and each class's floors, if it has any."""

    features: list[int]
    levels: list[list[float] | None]

    def reached(self, x: np.ndarray) -> np.ndarray:
        """Whether each unscaled window has enough motion for each class."""
        levels = np.array([own or [-np.inf] * len(_MISSED) for own in self.levels])
        return np.asarray(((x[:, self.features, 0] @ _MEASURES)[:, None] >= levels).all(2))

    def applied(self, x: np.ndarray, probabilities: np.ndarray, positive: int) -> np.ndarray:
        """Of two classes, give the other one every window with too little motion for `positive`."""
        return np.where(self.reached(x)[:, [positive]], probabilities, np.arange(2) != positive)


def wanted(experiment: Experiment) -> bool:
    """Whether a run fits floors. Under privacy, their sums would leave without noise."""
    described = bool(experiment.signal and "motion" in experiment.signal.features)
    return described and not experiment.privacy and experiment.evaluation.motion_floor is not False


def feature(experiment: Experiment, values: int) -> list[int]:
    """Where the features that floors need lie, in a window of so many values."""
    signal = experiment.signal
    assert signal
    order, channels = signal.fused, signal.channels_in(values)
    before = sum(signal.width(it, channels) for it in order[: order.index("motion")])
    return [before + place for place in _FEATURES]


def sums(motion: np.ndarray, y: np.ndarray, unit: np.ndarray, classes: int) -> np.ndarray:
    """For each class index and measure: a count, a sum and the summed squares.

    They are over units, which are recordings or else windows. Each counts by its busiest window.
    """
    measures, found = motion.astype(float) @ _MEASURES, np.zeros((classes, len(_MISSED), 3))
    order = np.argsort(-measures[:, :2].sum(1), kind="stable")
    busiest = order[np.unique((unit * classes + y)[order], return_index=True)[1]]
    np.add.at(found, y[busiest], measures[busiest, :, None] ** np.arange(3))
    return found


def fit(features: list[int], clients: Sequence[np.ndarray]) -> Floors:
    """The lower ends of prediction intervals, which are far down if a class has few examples."""
    from scipy.special import stdtrit

    levels: list[list[float] | None] = []
    for count, total, squares in np.sum(clients, 0).swapaxes(1, 2):
        if count[0] < 2:
            levels.append(None)
            continue
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1) * (1 + 1 / count)
        # The margin keeps a class whose examples are all alike above its own floor.
        levels.append((total / count + stdtrit(count - 1, _MISSED) * variance**0.5 - 1e-3).tolist())
    return Floors(features, levels)
