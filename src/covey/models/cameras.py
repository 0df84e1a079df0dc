"""Networks for boxes and frames."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from covey.errors import CoveyError

REACH = 0.25
"""How far a box's four corners may move in all, from one frame to the next, in frame sizes."""
_SHARPNESS = 60.0
_MEMORY = 0.7  # of a track's older steps, in its velocity
_BOX = 6  # corners and centre
_FEATURES = 26


def follow(boxes: torch.Tensor, present: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Link each box to the like one in the frame before. Nothing here is learned.

    Args:
        boxes: `[samples, window, boxes, 4]`.
        present: `[samples, window, boxes, 1]`, which is 0 for an empty slot.

    Returns:
        Each box's velocity, the age of its track, and whether the track goes on.
    """
    before, after = boxes[:, :-1], boxes[:, 1:]
    distances = (after[:, :, :, None] - before[:, :, None]).abs().sum(4)
    likeness = torch.exp(_SHARPNESS * (REACH - distances))
    likeness = likeness * present[:, 1:] * present[:, :-1].transpose(2, 3)
    links = likeness / (1 + likeness.sum(3, keepdim=True))  # the 1 stands for a new object
    linked = links.sum(3, keepdim=True)
    steps = torch.cat([linked * after - links @ before, linked], 3)
    sums = [torch.zeros_like(steps[:, 0])]
    for link, step in zip(links.unbind(1), steps.unbind(1), strict=True):
        sums.append(step + _MEMORY * (link @ sums[-1]))
    moved, age = torch.stack(sums, 1).split([4, 1], 3)
    goes_on = torch.cat([links.sum(2)[..., None], torch.zeros_like(present[:, :1])], 1)
    return moved / (age + 0.1), age, goes_on.clamp(max=1)


class Tracks(nn.Module):
    """Describe each box by where it is and how it moves, judge each alone, and keep the strongest.

    One object is enough to block a link, so the order of boxes and the parked cars among them
    should not matter. A dense network has to learn that from the data. In training, dropout hides
    whole boxes, as a detector that misses one does.
    """

    ago: torch.Tensor

    def __init__(
        self, shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        if len(shape) != 3 or shape[0] < 2 or shape[2] < _BOX or not hidden:
            raise CoveyError(
                "model.name 'tracks' needs a hidden layer, and samples of [frames, boxes, 6 or "
                f"more] with at least 2 frames, not {tuple(shape)}. Use 'dense' or your own model."
            )
        window, radio = shape[0], shape[2] - _BOX
        self.register_buffer("ago", torch.arange(window - 1.0, -1, -1)[:, None, None], False)
        self.each = _layers([_FEATURES + radio, *hidden])
        # The radio also has a say of its own, for when nothing is in view.
        self.radio = _layers([window * radio, *hidden]) if radio else None
        self.verdict = nn.Linear(hidden[-1] * (2 if radio else 1), outputs)
        self.miss = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        boxes, radio = x[..., :4], x[..., _BOX:]
        present = self.miss((boxes[..., 2:3] > boxes[..., :1]).to(x.dtype)).clamp(max=1)
        velocity, age, goes_on = follow(boxes, present)
        now = boxes + velocity * self.ago  # where it would be by the last frame
        phases = 2 * torch.pi * now
        ago = present * self.ago
        # Each is scaled to about -1 to 1.
        features = [
            (boxes - 0.5) * 4,
            (now - 0.5) * 4,
            (boxes[..., 2:] - boxes[..., :2]) * 8 - 1,
            velocity * 30,
            age / 2,
            goes_on,
            ago * (2 / x.shape[1]) - 1,
            (1 - ago).clamp(min=0),
            phases.sin(),
            phases.cos(),
        ]
        if self.radio is not None:
            features.append(radio)
        strongest = (self.each(torch.cat(features, 3)) * present).flatten(1, 2).max(1).values
        if self.radio is not None:
            strongest = torch.cat([strongest, self.radio(radio[:, :, 0].flatten(1) * 4 - 2)], 1)
        return self.verdict(strongest)


def _layers(widths: Sequence[int]) -> nn.Module:
    pairs = ((nn.Linear(inputs, width), nn.ReLU()) for inputs, width in pairwise(widths))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Frames(nn.Module):
    """The raw-image baseline: convolutions over a window's frames, stacked as channels.

    It ends without pooling, since where an object is decides whether it blocks.
    """

    def __init__(
        self, shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        if len(shape) != 4:
            raise CoveyError(
                "model.name 'frames' takes samples of [frames, channels, height, width], not "
                f"{tuple(shape)}. Set blockage.inputs = 'pixels'."
            )
        channels, height, width = shape[0] * shape[1], *shape[2:]
        layers: list[nn.Module] = [nn.Flatten(1, 2)]
        for size in hidden:
            layers += [nn.Conv2d(channels, size, 3, 2, 1), nn.GroupNorm(1, size), nn.ReLU()]
            channels, height, width = size, (height + 1) // 2, (width + 1) // 2
        layers += [nn.Flatten(), nn.Dropout(dropout), nn.Linear(channels * height * width, outputs)]
        self.layers = nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x / 128 - 1)


BUILT_IN: dict[str, Any] = {
    "tracks": (Tracks, {"hidden": [32, 32], "dropout": 0.3}),
    "frames": (Frames, {"hidden": [16, 32, 64], "dropout": 0.3}),
}
