"""Convolutional networks for images."""

from collections.abc import Sequence
from itertools import pairwise
from math import gcd, prod

import torch
import torch.nn.functional as F
from torch import nn

from covey.errors import CoveyError

_DETAIL = 32  # the side of the first layer's output, for an image of twice that or more


class CentredConv2d(nn.Conv2d):
    """Each filter sums to zero, so it ignores the positive mean that ReLU leaves.

    That gives GroupNorm some of BatchNorm's speed of learning. See Qiao et al., "Micro-Batch
    Training with Batch-Channel Normalization and Weight Standardization".
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return F.conv2d(x, centred, self.bias, self.stride, self.padding)


def conv2d(shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float) -> nn.Module:
    """Convolutions that each halve the image, unless the one before is as wide.

    It normalises each image alone. BatchNorm fails when clients hold different classes, and rules
    out record-level privacy.
    """
    channels, sides = _checked("conv2d", shape, 1)
    layers = list[nn.Module]()
    for width in hidden:
        stride = max(1, min(sides) // _DETAIL) if not layers else 1
        if stride > 1:
            layers += [nn.Conv2d(channels, width, 2 * stride, stride, (stride + 1) // 2)]
            sides = [(side + stride % 2) // stride for side in sides]
        else:
            layers += [(CentredConv2d if layers else nn.Conv2d)(channels, width, 3, padding=1)]
            if (width != channels or len(layers) == 1) and min(sides) > 1:
                layers += [nn.MaxPool2d(2)]
                sides = [side // 2 for side in sides]
        layers += [nn.GroupNorm(gcd(width, 8), width), nn.ReLU()]
        channels = width
    head = nn.Linear(channels * prod(sides), outputs)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), head)


def shallow_cnn(
    shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float
) -> nn.Module:
    """Six filters of side 5, BatchNorm, pooling by 4, then dense layers of the `hidden` widths.

    See Tsouparopoulos and Koutsopoulos, "Implementation of Federated Learning on
    Resource-constrained Devices: Lessons Learned", III-D. It states no dropout rate.
    """
    channels, sides = _checked("shallow-cnn", shape, 8)
    layers = [nn.Conv2d(channels, 6, 5), nn.BatchNorm2d(6), nn.MaxPool2d(4), nn.LeakyReLU()]
    layers += [nn.Flatten()]
    widths = [6 * prod((side - 4) // 4 for side in sides), *hidden]
    for inputs, width in pairwise(widths):
        layers += [nn.Linear(inputs, width), nn.LeakyReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def plain_cnn(
    shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float
) -> nn.Module:
    """A pooled convolution of side 3 for each width but the last, which is a dense layer's.

    See Bouberra and Seghiri, "Studying the Effectiveness of Federated Learning in the Healthcare
    Domain", Table 4.1. It states no activation or dropout rate.
    """
    if len(hidden) < 2:
        raise CoveyError(
            "model.hidden: 'plain-cnn' needs its convolutions' widths and a dense one."
        )
    *widths, dense = hidden
    channels, sides = _checked("plain-cnn", shape, shrink := 2 ** len(widths))
    layers = list[nn.Module]()
    for inputs, width in pairwise([channels, *widths]):
        # Pooling first gives the same numbers, and leaves ReLU a quarter of the work.
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    features = widths[-1] * prod(side // shrink for side in sides)
    layers += [nn.Dropout(dropout), nn.Flatten(), nn.Linear(features, dense), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(dense, outputs))


def _checked(name: str, shape: Sequence[int], least: int) -> tuple[int, list[int]]:
    if len(shape) != 3:
        raise CoveyError(
            f"model.name {name!r} takes images of [channels, height, width], not {tuple(shape)}."
        )
    if min(shape[1:]) < least:
        raise CoveyError(
            f"model.name {name!r} needs images of at least {least} pixels a side, and a sample is "
            f"{tuple(shape)}. Raise images.size, and put channels first."
        )
    return shape[0], list(shape[1:])


BUILT_IN = {
    "conv2d": (conv2d, {"hidden": [32, 64, 64, 96], "dropout": 0.1}),
    "shallow-cnn": (shallow_cnn, {"hidden": [216, 120, 64], "dropout": 0.1}),
    "plain-cnn": (plain_cnn, {"hidden": [32, 64, 128, 264], "dropout": 0.25}),
}
