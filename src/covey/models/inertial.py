"""A network for wearables: fixed measures of a window's movement, then dense layers.

A few people are too few to learn filters that suit a new one, and fixed measures cost no gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import nn

from covey.errors import CoveyError

DEFAULTS = {"hidden": [64], "dropout": 0.2}
MOST_CHANNELS = 128  # each pair of channels is measured

_LAGS = (0, 2, 6)  # readings
_SEGMENT = 128  # readings; a longer window's spectrum is the mean of its segments'
_BAND_EDGES = (2.0, 4.0, 7.0, 11.0, 16.0, 24.0, 36.0)  # cycles in a whole segment
_STILL = 1e-3  # of a standardised channel: any less movement counts as none


class Movement(nn.Module):
    """From `[batch, channels, time]` to each channel's level, strength, shape and rhythm.

    The constants bring each measure near -1 to 1. BatchNorm would instead train on one person's
    statistics and predict with the average person's.
    """

    waves: torch.Tensor
    bands: torch.Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length, self.size = length, min(length, _SEGMENT)
        segments = math.ceil(2 * (length - self.size) / self.size) + 1
        self.starts = torch.linspace(0, length - self.size, segments).round().int().tolist()
        cycles = torch.arange(self.size // 2 + 1)
        angles = 2 * math.pi / self.size * torch.outer(torch.arange(self.size), cycles)
        taper = torch.hann_window(self.size + 2, periodic=False)[1:-1, None]
        waves = torch.cat([angles.cos(), angles.sin()], 1) * taper / taper.norm()
        band = torch.bucketize(cycles * _SEGMENT / self.size, torch.tensor(_BAND_EDGES), right=True)
        members = nn.functional.one_hot(band.unique(return_inverse=True)[1]).repeat(2, 1)
        self.register_buffer("waves", waves, persistent=False)
        self.register_buffer("bands", members * 2 / (self.size * segments), persistent=False)

    def width(self, channels: int) -> int:
        """How many measures a window gives."""
        return channels * (7 + self.bands.shape[1] + len(_LAGS) * channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        level = _mean(x)
        shape, strength = _normalised(x - level)
        jerks, pace = _normalised(x[..., 1:] - x[..., :-1])
        segments = torch.stack([shape[..., at : at + self.size] for at in self.starts], 2)
        power = (segments @ self.waves).square().sum(2)
        squares = shape.square()
        measures = [
            2 * level,
            strength,
            strength.log() / 2 + 1,
            (pace / strength).log() + 1,
            2 * nn.functional.softsign(_mean(squares * shape) / 2),
            2 * nn.functional.softsign(_mean(jerks.square() * jerks) / 2),
            2 * (_mean(squares.square()) + 0.1).log() - 2,
            (power @ self.bands + 1e-4).log() / 2 + 1.5,
        ]
        for lag in (min(lag, self.length - 1) for lag in _LAGS):
            earlier = shape[..., : self.length - lag].transpose(1, 2)
            measures.append(shape[..., lag:] @ earlier * (1.5 / self.length))
        return torch.cat(measures, 2).flatten(1)


def inertial(
    shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float
) -> nn.Module:
    """Dense layers, each with LayerNorm, on the measures of `Movement`."""
    if len(shape) != 2 or shape[1] < 2 or shape[0] > MOST_CHANNELS:
        raise CoveyError(
            f"model.name 'inertial' takes samples of [channels, time] with at most {MOST_CHANNELS} "
            f"channels, not {tuple(shape)}. Set signal.features to 'amplitude', or use 'dense'."
        )
    movement = Movement(shape[1])
    inputs, layers = movement.width(shape[0]), list[nn.Module]()
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(dropout)]
        inputs = width
    return nn.Sequential(movement, *layers, nn.Linear(inputs, outputs))


def _mean(x: torch.Tensor) -> torch.Tensor:
    return x.mean(2, keepdim=True)


def _normalised(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    size = (_mean(x.square()) + _STILL**2).sqrt()
    return x / size, size


BUILT_IN = {"inertial": (inertial, DEFAULTS)}
