"""The four networks that Khan's chapter 5 compares: two that spike, and their plain twins.

A twin has ReLU where the other has LIF neurons, and is otherwise the same. Time in the neurons is
the window's own time, so no input is encoded as spikes or shown twice.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from covey.errors import CoveyError
from covey.models.spiking.lif import LIF

Layers = dict[str, nn.Module]

# An LSTM's outputs start near 0.1, and would never reach a threshold of 1.
_AFTER_LSTM = partial(LIF, beta=0.9, threshold=0.25)
_AFTER_NORM = partial(LIF, beta=0.5, threshold=1.0)
# Under torch's own start, small differences between inputs change no spike, and are slow to learn.
_INPUT_GAIN = 6.0


class _TimeFirst(nn.Module):
    """`[batch, channels, time]` to `[batch, time, channels]`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.transpose(1, 2)


class _EveryStep(nn.LSTM):
    """An LSTM that returns only its outputs."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return super().forward(x)[0]


class _MeanOverTime(nn.Module):
    """Of spikes, that is each neuron's rate."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(1)


def recurrent(
    shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float, spiking: bool
) -> nn.Module:
    """LSTMs of all widths but the last, with neurons between them, then the dense head."""
    channels, layers = _channels(shape, hidden), Layers(steps=_TimeFirst())
    neurons: Callable[..., nn.Module] = _AFTER_LSTM if spiking else _relu
    for number, width in enumerate(hidden[:-1], 1):
        if number > 1:
            layers[f"lstm{number - 1}_neurons"] = neurons(channels)
        layers[f"lstm{number}"] = lstm = _EveryStep(channels, width, batch_first=True)
        if number == 1:
            nn.init.normal_(lstm.get_parameter("weight_ih_l0"), std=_INPUT_GAIN / channels**0.5)
        channels = width
    layers |= {"dense": nn.Linear(channels, hidden[-1]), "dense_neurons": neurons(hidden[-1])}
    return _with_output(layers, hidden[-1], outputs, dropout)


def convolutional(
    shape: Sequence[int], outputs: int, hidden: Sequence[int], dropout: float, spiking: bool
) -> nn.Module:
    """Convolutions of all widths but the last, which halve the clock, then the dense head.

    Each sample is normalised before each layer of neurons, so they fire on inputs of any size.
    """
    channels, layers = _channels(shape, hidden), Layers()
    neurons: Callable[..., nn.Module] = _AFTER_NORM if spiking else _relu
    for number, width in enumerate(hidden[:-1], 1):
        layers[f"conv{number}"] = nn.Conv1d(channels, width, 5, stride=2, padding=2)
        layers[f"conv{number}_norm"] = nn.GroupNorm(1, width)
        layers[f"conv{number}_neurons"] = neurons(width, time_dim=-1)
        channels = width
    layers |= {"steps": _TimeFirst(), "dense": nn.Linear(channels, hidden[-1])}
    layers |= {"dense_norm": nn.LayerNorm(hidden[-1]), "dense_neurons": neurons(hidden[-1])}
    return _with_output(layers, hidden[-1], outputs, dropout)


def _relu(_width: int, time_dim: int = 1) -> nn.Module:
    return nn.ReLU()


def _with_output(layers: Layers, width: int, outputs: int, dropout: float) -> nn.Module:
    end = {"mean": _MeanOverTime(), "dropout": nn.Dropout(dropout)}
    return nn.Sequential(OrderedDict(**layers, **end, output=nn.Linear(width, outputs)))


def _channels(shape: Sequence[int], hidden: Sequence[int]) -> int:
    if len(shape) != 2:
        raise CoveyError(
            f"This model.name takes samples of [channels, time], not {tuple(shape)}. "
            "Use 'dense' or your own model."
        )
    if len(hidden) < 2:
        raise CoveyError(
            "model.hidden needs at least two widths for this model: one for each LSTM or "
            "convolution, then one for the dense layer."
        )
    return shape[0]


_RECURRENT = {"hidden": [100, 100, 300], "dropout": 0.2}
_CONVOLUTIONAL = {"hidden": [64, 64, 128], "dropout": 0.2}

BUILT_IN = {
    "s-lstm": (partial(recurrent, spiking=True), _RECURRENT),
    "deep-lstm": (partial(recurrent, spiking=False), _RECURRENT),
    "spiking-cnn": (partial(convolutional, spiking=True), _CONVOLUTIONAL),
    "deep-cnn": (partial(convolutional, spiking=False), _CONVOLUTIONAL),
}
