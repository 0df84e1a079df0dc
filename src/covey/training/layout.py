"""Choose how a convolutional network's tensors lie in memory."""

import torch
from torch import nn

from covey.errors import CoveyError
from covey.models.building import try_out
from covey.models.network import Network

_FEWEST_CHANNELS = 16  # a vector register's worth


def choose_layout(network: Network) -> None:
    """Put channels last where there are enough, which spares a reordering around each layer."""
    widths = [m.out_channels for m in network.module.modules() if isinstance(m, nn.Conv2d)]
    if not widths or max(widths) < _FEWEST_CHANNELS:
        return
    _lay_out(network, torch.channels_last)
    try:
        try_out(network)
    except CoveyError:  # such as from `view` on a feature map
        _lay_out(network, torch.contiguous_format)


def _lay_out(network: Network, layout: torch.memory_format) -> None:
    for layer in network.module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)
