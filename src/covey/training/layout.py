"""Choose the kernels that stand in for a network's layers, and how its tensors lie in memory."""

import torch
from torch import nn

from covey.models.flops import flops_a_sample
from covey.models.network import Network
from covey.training.batches import Rows
from covey.training.convolution.chains import Fusion
from covey.training.convolution.unfused_pooling import pool_across_planes
from covey.training.objective import Objective
from covey.training.recurrent.layers import fuse_recurrent

_FEWEST_FLOPS = 1e9  # in a host's round
_FLOPS_A_CALL = 5e6  # that torch could do in the time that it takes to set a layer up
_FLOPS_FOR_TWO_THREADS = 20e6  # a sample, from which torch's two keep up with the kernels' one
_FEWEST_CHANNELS = 16  # a vector register's worth


def choose_layout(objective: Objective, example: Rows, samples: int) -> None:
    """Take each faster way that the model runs in, for a host that trains on so many samples."""
    network = objective.network
    network.runner = None
    if network.device.type == "cpu":
        fuse_recurrent(network.module, samples * objective.settings.epochs)
        pool_across_planes(network.module)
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
