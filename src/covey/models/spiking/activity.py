"""Count spikes and operations while a module is scored."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from covey.models.spiking.lif import LIF
from covey.statistics.scores import Tally
from covey.statistics.spikes import OPERATIONS, layer_key

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_WEIGHTED = (nn.Linear, *_CONVOLUTIONS, nn.RNNBase, nn.RNNCellBase)


@contextmanager
def counting(module: nn.Module) -> Iterator[Tally]:
    """A tally that fills as the module runs. It stays empty if nothing in the module spikes.

    Every key is there from the start, since all clients' tallies are stacked.
    """
    spiking = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, LIF)]
    if not spiking:
        yield {}
        return
    tally = {OPERATIONS: np.zeros(3, np.int64)}
    with ExitStack() as hooks:
        for place, (name, layer) in enumerate(spiking):
            tally[layer_key(place, name)] = counts = np.zeros(2, np.int64)
            hooks.enter_context(layer.register_forward_hook(partial(_count_spikes, counts)))
        count = partial(_count_operations, tally[OPERATIONS])
        for weighted in (it for it in module.modules() if isinstance(it, _WEIGHTED)):
            hooks.enter_context(weighted.register_forward_hook(count, with_kwargs=True))
        yield tally


def _count_spikes(counts: np.ndarray, _layer: nn.Module, _args: Any, spikes: torch.Tensor) -> None:
    counts += _ones(spikes), spikes.numel()


def _count_operations(counts: np.ndarray, layer: Any, args: Any, named: Any, output: Any) -> None:
    """Add a call's synaptic operations, its other multiply-adds, and those of a dense run."""
    x = args[0] if args else named.get("input", next(iter(named.values())))
    x = x.data if isinstance(x, PackedSequence) else x
    if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
        steps = x.numel() // layer.input_size
        sizes = {k: t.numel() for k, t in layer.named_parameters() if k.startswith("weight")}
        first = ("weight_ih", "weight_ih_l0", "weight_ih_l0_reverse")
        dense, of_input = steps * sum(sizes.values()), steps * sum(sizes.get(k, 0) for k in first)
    else:
        dense = of_input = output.numel() * layer.weight[0].numel()
    ones = _ones(x)
    # Going by values follows spikes through whatever reshapes or pools them on the way.
    if not of_input or ones != int(x.count_nonzero()):
        counts += 0, dense, dense
    elif type(layer) in _CONVOLUTIONS:  # stride and edges decide how far each spike reaches
        reached = layer._conv_forward(x, torch.ones_like(layer.weight), None)
        counts += int(reached.round().sum(dtype=torch.int64)), 0, dense
    else:  # in proportion, which is inexact only for a subclass of a convolution
        counts += ones * of_input // x.numel(), dense - of_input, dense


def _ones(x: torch.Tensor) -> int:
    return int((x == 1).count_nonzero())
