"""An LSTM with a dense head."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import torch
from torch import nn

DEFAULTS = {"hidden": [100, 100, 50], "dropout": 0.0}
"""Khan's load forecaster, 3.2.3. The thesis gives no LSTM width; 100 fits its parameter count."""


class Recurrent(nn.Module):
    """Reads `[channels, time]`, or a row of features as a single step."""

    def __init__(self, channels: int, width: int, head: nn.Sequential) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, width, batch_first=True)
        self.head = head

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The head's output for the last step."""
        steps = x.reshape(x.shape[0], self.lstm.input_size, -1).transpose(1, 2)
        return self.head(self.lstm(steps)[0][:, -1])


def lstm(shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float) -> nn.Module:
    """An LSTM of the first width, ReLU layers of the others, then a linear output."""
    channels = prod(shape[:-1] if len(shape) > 1 else shape)
    widths = list(hidden) or [channels]
    layers: list[nn.Module] = []
    for inputs, width in pairwise(widths):
        layers += [nn.Linear(inputs, width), nn.ReLU(), *[nn.Dropout(dropout)] * bool(dropout)]
    return Recurrent(channels, widths[0], nn.Sequential(*layers, nn.Linear(widths[-1], outputs)))
