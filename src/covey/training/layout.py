"""Choose the kernels that stand in for a network's layers, and how its tensors lie in memory."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from covey.models.flops import flops_a_sample
from covey.models.network import Network
from covey.training.batches import Rows
from covey.training.chains import Fusion
from covey.training.kernels.recurrent_layers import fuse_recurrent
from covey.training.objective import Objective

_FEWEST_FLOPS = 1e9  # in a host's round
_FLOPS_A_CALL = 5e6  # that torch could do in the time that it takes to set a layer up
_FLOPS_FOR_TWO_THREADS = 20e6  # a sample, from which torch's two keep up with the kernels' one
_FEWEST_CHANNELS = 16  # a vector register's worth
_FEWEST_POOLED = 20_000  # values, below which the call costs more than it saves


def choose_layout(objective: Objective, example: Rows, samples: int) -> None:
    """Take each faster way that the model runs in, for a host that trains on so many samples."""
    network = objective.network
    network.runner = None
    if network.device.type == "cpu":
        fuse_recurrent(network.module, samples * objective.settings.epochs)
    for layer in network.module.modules() if network.device.type == "cpu" else ():
        plain = type(layer) in (nn.MaxPool1d, nn.MaxPool2d) and "forward" not in vars(layer)
        if plain and not layer.return_indices:
            layer.forward = partial(_pool_across_planes, layer)  # type: ignore[arg-type]
    widths = [m.out_channels for m in network.module.modules() if isinstance(m, nn.Conv2d)]
    if widths and max(widths) >= _FEWEST_CHANNELS:
        _lay_out(network, torch.channels_last)  # which spares a reordering around each layer
        if not _runs(objective, example):
            _lay_out(network, torch.contiguous_format)
    for channels_last in (True, False) if _fusing_pays(objective, samples) else ():
        network.runner = fusion = Fusion(channels_last)
        # The first steps find where chains end, and the next put that to the test.
        if _runs(objective, example) and fusion.ends and _runs(objective, example):
            fusion.learning = False
            return
        network.runner = None


def _fusing_pays(objective: Objective, samples: int) -> bool:
    """Loading the kernels takes about a second, and they run on one thread."""
    network, settings, threads = objective.network, objective.settings, torch.get_num_threads()
    layers = sum(isinstance(it, nn.Conv1d | nn.Conv2d) for it in network.module.modules())
    if not layers or network.device.type != "cpu" or threads > 2:
        return False
    try:
        flops = flops_a_sample(network, network.tensors())
    except Exception:  # a fault of the user's own shows when the module runs as it is
        return False
    overhead = layers * _FLOPS_A_CALL / settings.batch_size
    repays = (flops + overhead) * samples * settings.epochs >= _FEWEST_FLOPS
    return repays and (threads == 1 or flops < _FLOPS_FOR_TWO_THREADS)


def _runs(objective: Objective, example: Rows) -> bool:
    """Whether a step works in each mode. It leaves no trace."""
    network = objective.network
    saved = {name: tensor.detach().clone() for name, tensor in network.tensors().items()}
    try:
        for training in (False, True):
            network.module.train(training)
            batch = example.take(torch.arange(2, device=network.device) % len(example))
            objective.gradients(batch, [p for p in network.module.parameters() if p.requires_grad])
    except Exception:  # such as from `view` on a feature map, in the model or in the loss
        return False
    finally:
        network.load(saved)
    return True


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


def _pool_across_planes(layer: nn.MaxPool1d | nn.MaxPool2d, input: torch.Tensor) -> Any:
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
