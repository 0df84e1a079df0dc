"""Model averaging over a random share of the devices (the paper's equation 12)."""

import math
from collections.abc import Sequence

import numpy as np

from covey.filtering.wire import MOST_MODELS

_LONGEST_PAUSE = 16  # windows


def is_due(windows: int) -> bool:
    """Whether to average after so many windows: often while the models are young, then seldom.

    >>> [it for it in range(1, 50) if is_due(it)]
    [1, 2, 4, 8, 16, 32, 48]
    """
    return windows > 0 and (windows % _LONGEST_PAUSE == 0 or _LONGEST_PAUSE % windows == 0)


class Averaging:
    """Channels of the same name share a model. Each device counts by how much it has learnt."""

    def __init__(self, share: float, seed: int) -> None:
        self.models: dict[str, np.ndarray] = {}
        self._share, self._seed, self._rounds = share, seed, 0
        self._sums: dict[str, tuple[np.ndarray, int]] = {}

    def choose(self, devices: Sequence[str], everyone: bool = False) -> list[str]:
        """The devices to ask for their models."""
        self._rounds += 1
        count = len(devices) if everyone and self._share else math.ceil(self._share * len(devices))
        order = np.random.default_rng([self._seed, self._rounds]).permutation(len(devices))
        return [devices[at] for at in sorted(order[:count])]

    def add(self, channels: Sequence[str], models: np.ndarray) -> None:
        """Count one device's models in."""
        for name, model in zip(channels, models, strict=True):
            lessons, names = int(model["lessons"]), self.models.keys() | self._sums.keys()
            if lessons and (name in names or len(names) < MOST_MODELS):
                total, count = self._sums.get(name, (0.0, 0))
                weights = model["weights"].astype(np.float64)
                self._sums[name] = total + lessons * weights, count + lessons

    def average(self) -> bool:
        """Replace the models by the mean of those added since last time, if any were."""
        sums, self._sums = self._sums, {}
        self.models |= {name: total / count for name, (total, count) in sums.items()}
        return bool(sums)
