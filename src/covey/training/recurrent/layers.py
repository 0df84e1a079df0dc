"""Send torch's recurrent layers and cells to the compiled recurrence, where that is faster.

A layer's own `forward` still runs, with its checks and hooks, and so does a subclass's. Only the
call into torch at the end of it is replaced.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from covey.training.recurrent.operation import MODES, run

_LAYERS = {getattr(torch, mode.lower()): cell for cell, mode in enumerate(MODES)}
_CELLS = {getattr(torch, f"{mode.lower()}_cell"): cell for cell, mode in enumerate(MODES)}

LEAST_WORK = 30_000_000
"""Multiplications in a pass over all the samples. Fewer would not repay loading Numba."""
_OVERHEAD = 2_000  # of a step in torch, in multiplications a sample
_USUAL_STEPS = 16  # a lone cell cannot see the loop around it
# Beyond the cache, torch's blocked products are as good. Only its LSTM has little overhead.
_MOST_WEIGHTS = {"LSTM": 1 << 19, "GRU": 1 << 21, "RNN_TANH": 1 << 21, "RNN_RELU": 1 << 21}


def fuse_recurrent(module: nn.Module, samples: float) -> None:
    """Fuse the module's layers, which are about to see so many samples a round."""
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase) and "forward" not in vars(layer):
            layer.forward = partial(_forward, layer, samples)


def _forward(layer: nn.Module, samples: float, /, *args: Any, **kwargs: Any) -> Any:
    with _Fused(samples):
        return type(layer).forward(layer, *args, **kwargs)


class _Fused(TorchFunctionMode):
    def __init__(self, samples: float) -> None:
        super().__init__()
        self._samples = samples

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = None
        if func in _LAYERS and len(args) == 9 and isinstance(args[3], bool):  # or it is packed
            result = self._layers(_LAYERS[func], *args)
        elif func in _CELLS and len(args) == 6:
            result = self._cell(_CELLS[func], *args)
        return func(*args, **kwargs or {}) if result is None else result

    def _layers(
        self,
        cell: int,
        x: Tensor,
        state: Any,
        weights: list[Tensor],
        biased: bool,
        layers: int,
        dropout: float,
        training: bool,
        both_ways: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...] | None:
        """What `torch.lstm` and its kin return."""
        states = [state] if isinstance(state, Tensor) else list(state)
        x, ways, each = x.transpose(0, 1) if batch_first else x, 1 + both_ways, 2 + 2 * biased
        groups = [weights[at : at + each] for at in range(0, len(weights), each)]
        if len(weights) != layers * ways * each or any(len(it) != len(groups) for it in states):
            return None  # it has projections
        firsts = [[it[number] for it in states] for number in range(len(groups))]
        widths = [x.shape[-1]] * ways + [states[0].shape[-1] * ways] * (len(groups) - ways)
        fits = map(partial(_fits, cell, x), widths, firsts, groups)
        if not (all(fits) and self._pays(cell, x, len(x), groups)):
            return None
        lasts = []
        for layer in range(layers):
            x = F.dropout(x, dropout) if layer and dropout and training else x
            results = [
                _run(cell, bool(way), x, firsts[layer * ways + way], groups[layer * ways + way])
                for way in range(ways)
            ]
            x = torch.cat([it[0] for it in results], 2) if both_ways else results[0][0]
            lasts += [it[1:] for it in results]
        return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))

    def _cell(self, cell: int, x: Tensor, state: Any, *given: Tensor | None) -> Any:
        """What `torch.lstm_cell` and its kin return."""
        states = [state] if isinstance(state, Tensor) else list(state)
        x, weights = x[None], [it for it in given if it is not None]
        fits = _fits(cell, x, x.shape[-1], states, weights)
        if not (fits and self._pays(cell, x, _USUAL_STEPS, [weights])):
            return None
        last = _run(cell, False, x, states, weights)[1:]
        return last[0] if isinstance(state, Tensor) else last

    def _pays(self, cell: int, x: Tensor, steps: int, groups: list[list[Tensor]]) -> bool:
        sizes = [w_ih.numel() + w_hh.numel() for w_ih, w_hh, *_ in groups]
        # The kernels use one thread, which beats several only while a step is mostly overhead.
        shared_out = x.shape[1] / 2 if torch.get_num_threads() > 1 else 1
        return (
            self._samples * steps * (sum(sizes) + _OVERHEAD) >= LEAST_WORK
            and max(sizes) * max(1, shared_out) <= _MOST_WEIGHTS[MODES[cell]]
            and not torch.is_autocast_enabled("cpu")
            and not torch._C._are_functorch_transforms_active()
        )


def _fits(cell: int, x: Tensor, inputs: int, states: list[Tensor], weights: list[Tensor]) -> bool:
    """Whether these are plain tensors of the right shapes. The kernels check nothing."""
    width, lstm = states[0].shape[-1], MODES[cell] == "LSTM"
    gates = width * (4 if lstm else 3 if MODES[cell] == "GRU" else 1)
    shapes = [(gates, inputs), (gates, width), *[(gates,)] * 2 * (len(weights) > 2)]
    return (
        x.ndim == 3
        and x.numel() * width > 0
        and x.dtype in (torch.float32, torch.float64)
        and [it.shape for it in (*states, *weights)] == [(x.shape[1], width)] * (1 + lstm) + shapes
        and all(
            type(it) in (Tensor, nn.Parameter) and it.is_cpu and it.dtype == x.dtype
            for it in (x, *states, *weights)
        )
    )


def _run(
    cell: int, reverse: bool, x: Tensor, states: list[Tensor], weights: list[Tensor]
) -> tuple[Tensor, ...]:
    """The outputs, and the last value of each state."""
    biases = weights[2:] or [x.new_zeros(len(weights[0]))] * 2
    return run(cell, reverse, x, states[0], states[-1], *weights[:2], *biases)[: 1 + len(states)]
