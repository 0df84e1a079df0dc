"""Quicker max-pooling in torch itself, for the layers that join no chain."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

_FEWEST_POOLED = 20_000  # values, below which the call costs more than it saves


def pool_across_planes(module: nn.Module) -> None:
    """Give each plain max-pooling layer the quicker `forward`."""
    for layer in module.modules():
        plain = type(layer) in (nn.MaxPool1d, nn.MaxPool2d) and "forward" not in vars(layer)
        if plain and not layer.return_indices:
            layer.forward = partial(_forward, layer)  # type: ignore[arg-type]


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


def _forward(layer: nn.MaxPool1d | nn.MaxPool2d, input: torch.Tensor) -> Any:
    x, flat = input, isinstance(layer, nn.MaxPool1d)
    plain = type(x) is torch.Tensor  # and not a chain that the pooling could join
    if not (plain and x.ndim == 4 - flat and x.is_contiguous() and x.numel() >= _FEWEST_POOLED):
        return type(layer).forward(layer, x)  # type: ignore[arg-type]
    window = []
    for size, neutral in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1)):
        sizes = np.ravel(getattr(layer, size)).tolist()
        window.append([neutral, *sizes] if flat else sizes)
    pooled = _MaxPool.apply(x[:, :, None] if flat else x, *window, layer.ceil_mode)
    return pooled[:, :, 0] if flat else pooled
