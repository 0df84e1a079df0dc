"""A convolutional network over time, which finds an action wherever it is in the window."""

from collections.abc import Sequence

import torch
from torch import nn

from covey.errors import CoveyError

DEFAULTS = {"hidden": [48, 48, 48], "dropout": 0.3}


class PoolOverTime(nn.Module):
    """How much of each pattern there is, and its strongest instance."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x.mean(2), x.max(2).values], 1)


def conv1d(shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float) -> nn.Module:
    """Convolutions that halve the clock, then pooling over time and a linear output.

    It normalises each sample alone: BatchNorm would train on one room's statistics and predict
    with the average room's.
    """
    if len(shape) != 2:
        raise CoveyError(
            f"model.name 'conv1d' takes samples of [channels, time], not {tuple(shape)}. "
            "Use 'dense' or your own model."
        )
    channels, layers = shape[0], list[nn.Module]()
    for width in hidden:
        layers += [nn.Conv1d(channels, width, 7, stride=2, padding=3)]
        layers += [nn.GroupNorm(1, width), nn.ReLU()]
        channels = width
    return nn.Sequential(
        *layers, PoolOverTime(), nn.Dropout(dropout), nn.Linear(2 * channels, outputs)
    )
