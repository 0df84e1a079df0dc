"""Choose how a convolutional network's tensors lie in memory."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from covey.models.network import Network
from covey.training.batches import Rows
from covey.training.objective import Objective

_FEWEST_CHANNELS = 16  # a vector register's worth
_FEWEST_POOLED = 20_000  # values, below which the call costs more than it saves


def choose_layout(objective: Objective, example: Rows) -> None:
    """Put channels last where there are enough, which spares a reordering around each layer."""
    network = objective.network
    for layer in network.module.modules() if network.device.type == "cpu" else ():
        if type(layer) in (nn.MaxPool1d, nn.MaxPool2d) and not layer.return_indices:
            layer.forward = partial(_pool_across_planes, layer)  # type: ignore[arg-type]
    widths = [m.out_channels for m in network.module.modules() if isinstance(m, nn.Conv2d)]
    if not widths or max(widths) < _FEWEST_CHANNELS:
        return
    saved = {name: tensor.detach().clone() for name, tensor in network.tensors().items()}
    _lay_out(network, torch.channels_last)
    try:
        for training in (False, True):
            network.module.train(training)
            batch = example.take(torch.arange(2, device=network.device) % len(example))
            objective.gradients(batch, [p for p in network.module.parameters() if p.requires_grad])
    except Exception:  # such as from `view` on a feature map, in the model or in the loss
        _lay_out(network, torch.contiguous_format)
    network.load(saved)


def _lay_out(network: Network, layout: torch.memory_format) -> None:
    for layer in network.module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)


class _MaxPool(torch.autograd.Function):
    """Torch vectorises pooling only across channels that lie last, so every plane is put there."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *window: Any) -> torch.Tensor:
        planes = x.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
        pooled, indices = (
            result.contiguous().view(*x.shape[:2], *result.shape[2:])
            for result in torch.ops.aten.max_pool2d_with_indices(planes, *window)
        )
        ctx.save_for_backward(x, indices)
        ctx.window = window
        return pooled.clone()  # autograd forbids changing a view from here in place

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        x, indices = ctx.saved_tensors
        spread = torch.ops.aten.max_pool2d_with_indices_backward(gradient, x, *ctx.window, indices)
        return spread, *[None] * len(ctx.window)


def _pool_across_planes(layer: nn.MaxPool1d | nn.MaxPool2d, x: torch.Tensor) -> Any:
    flat = isinstance(layer, nn.MaxPool1d)
    if not (x.ndim == 4 - flat and x.is_contiguous() and x.numel() >= _FEWEST_POOLED):
        return type(layer).forward(layer, x)  # type: ignore[arg-type]
    window = []
    for size, neutral in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1)):
        sizes = np.ravel(getattr(layer, size)).tolist()
        window.append([neutral, *sizes] if flat else sizes)
    pooled = _MaxPool.apply(x[:, :, None] if flat else x, *window, layer.ceil_mode)
    return pooled[:, :, 0] if flat else pooled
