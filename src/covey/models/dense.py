"""A dense network."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import nn

DEFAULTS = {"hidden": [100, 100, 100], "dropout": 0.5}
"""Those of van der Linden, "Federated Learning for Indoor Human Activity Recognition", 6.1."""


def dense(shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float) -> nn.Module:
    """Flatten, then ReLU layers with dropout after each, then a linear output."""
    widths = [prod(shape), *hidden]
    layers: list[nn.Module] = [nn.Flatten() if shape else nn.Unflatten(0, (-1, 1))]
    for inputs, width in pairwise(widths):
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))
