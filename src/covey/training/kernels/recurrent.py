"""One direction of one recurrent layer, compiled, as torch operations.

The operations take a leading axis of clients or none, so they are their own stacking rules.
"""

from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

MODES = ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")
"""As `nn.RNNBase.mode` names them. A cell is a position in this."""

_LIKE = {torch.float32: np.zeros(0, np.float32), torch.float64: np.zeros(0, np.float64)}
_CHUNK = 64  # samples, over all steps, whose gradients are summed in one product


def run(cell: int, reverse: bool, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs, and the last hidden state and memory.

    The tensors are the input, as `[steps, samples, features]`, the first hidden state and memory,
    and the four parameters in torch's order. Only an LSTM's memory means anything.
    """
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Recurrence.apply(cell, reverse, *tensors)
    return torch.ops.covey.recurrent(cell, reverse, False, *tensors)[:3]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: int, reverse: bool, *tensors: Tensor) -> Any:
        *results, records = torch.ops.covey.recurrent(cell, reverse, True, *tensors)
        ctx.save_for_backward(records, *tensors)
        ctx.set_materialize_grads(False)
        ctx.settings = cell, reverse
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *above: Tensor | None) -> Any:
        records, *tensors = ctx.saved_tensors
        needed = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():
            return None, None, *_differentiable(*ctx.settings, tensors, above, needed)
        found = torch.ops.covey.recurrent_backward(
            *ctx.settings, *needed[:2], *above, records, *tensors[3:5]
        )
        return None, None, *(it if need else None for it, need in zip(found, needed, strict=True))


def _differentiable(cell: int, reverse: bool, tensors: Any, above: Any, needed: Any) -> Any:
    """The gradients by torch's own layer, for a model that differentiates them again."""
    x, hidden, memory, *weights = tensors = [tensor.view_as(tensor) for tensor in tensors]
    state = (hidden[None], memory[None]) if MODES[cell] == "LSTM" else hidden[None]
    layer, turned = getattr(torch, MODES[cell].lower()), [0] * reverse
    output, *last = layer(x.flip(turned), state, weights, True, 1, 0.0, True, False, False)
    results = [output.flip(turned), *(it[0] for it in last)]
    used = [pair for pair in zip(results, above, strict=False) if pair[1] is not None]
    outputs, given = zip(*used, strict=True)
    wanted = [tensor for tensor, need in zip(tensors, needed, strict=True) if need]
    found = iter(torch.autograd.grad(outputs, wanted, given, create_graph=True))
    return [next(found) if need else None for need in needed]


def _forward(
    cell: int,
    reverse: bool,
    keep: bool,
    x: Tensor,
    h0: Tensor,
    c0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor,
    b_hh: Tensor,
) -> tuple[Tensor, ...]:
    from covey.training.kernels import recurrence

    *clients, steps, batch, _ = x.shape
    layer = _Layer(cell, reverse, steps, batch, w_ih, w_hh)
    output = x.new_empty(*clients, steps, batch, layer.width)
    h_n, c_n = x.new_empty(h0.shape), x.new_empty(h0.shape)
    records = x.new_empty(*clients, steps + 1 if keep else 1, batch, layer.record)
    views = (
        layer.sequence(x),
        *map(layer.fixed, (h0, c0, w_ih, w_hh, b_ih, b_hh)),
        layer.sequence(output),
        *map(layer.fixed, (h_n, c_n)),
        # Without a backward to come, each step overwrites the one record.
        layer.sequence(records, in_order=True) if keep else layer.fixed(records),
        layer.scratch(0),
    )
    recurrence.forward(_LIKE[x.dtype], layer.sizes, views)
    return output, h_n, c_n, records


def _backward(
    cell: int,
    reverse: bool,
    to_x: bool,
    to_h0: bool,
    above: Tensor | None,
    of_h_n: Tensor | None,
    of_c_n: Tensor | None,
    records: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
) -> tuple[Tensor, ...]:
    from covey.training.kernels import recurrence

    (*clients, gates, inputs), (length, batch, _) = w_ih.shape, records.shape[-3:]
    layer = _Layer(cell, reverse, steps := length - 1, batch, w_ih, w_hh)
    if above is None:
        above = records.new_zeros(layer.width).expand(*clients, steps, batch, -1)
    of_x = records.new_empty(*clients, steps * to_x, batch, inputs)
    of_states = [
        records.new_zeros(*clients, batch, layer.width)
        if last is None
        else last.clone(memory_format=torch.contiguous_format)
        for last in (of_h_n, of_c_n)
    ]
    shapes = (w_ih.shape, w_hh.shape, (*clients, gates), (*clients, gates))
    of_weights = [records.new_empty(shape) for shape in shapes]
    chunk = max(1, _CHUNK // batch)
    views = (
        layer.sequence(above),
        layer.sequence(records, in_order=True),
        *map(layer.fixed, (w_ih, w_hh)),
        layer.sequence(of_x),
        *map(layer.fixed, (*of_states, *of_weights)),
        layer.scratch(chunk * batch),
    )
    recurrence.backward(_LIKE[records.dtype], (*layer.sizes, chunk, int(to_x), int(to_h0)), views)
    return of_x, *of_states, *of_weights


class _Layer:
    """Describes tensors to the kernels, and keeps them alive meanwhile."""

    def __init__(
        self, cell: int, reverse: bool, steps: int, batch: int, w_ih: Tensor, w_hh: Tensor
    ) -> None:
        (*clients, rows, inputs), width = w_ih.shape, w_hh.shape[-1]
        own = width * (MODES[cell] == "GRU")
        self.sizes = cell, prod(clients), steps, batch, inputs, width, rows - own, own
        self._stacked, self._reverse, self._alive = bool(clients), reverse, [w_ih]
        self.width, self._gates, self._depth = width, rows + own, width + 1 + inputs
        self.record = self._padded(self._gates + width + self._depth)

    def fixed(self, tensor: Tensor) -> tuple[int, ...]:
        """A matrix or vector for each client."""
        address, strides = self._place(tensor)
        return address, strides[0] * self._stacked, 0, strides[-2] if len(strides) > 1 else 0

    def sequence(self, tensor: Tensor, in_order: bool = False) -> tuple[int, ...]:
        """A matrix for each client and step. A reverse layer starts at the end."""
        address, strides = self._place(tensor)
        client, step, row = strides[0] * self._stacked, strides[-3], strides[-2]
        if self._reverse and not in_order:
            return address + (tensor.shape[-3] - 1) * step * tensor.itemsize, client, -step, row
        return address, client, step, row

    def scratch(self, more: int) -> tuple[int, ...]:
        """Room for the packed weights, and for more rows like theirs."""
        return self.fixed(self._alive[0].new_empty(self._depth + more, self._padded(self._gates)))

    def _place(self, tensor: Tensor) -> tuple[int, tuple[int, ...]]:
        if tensor.stride(-1) != 1:
            tensor = tensor.contiguous()
        self._alive.append(tensor)
        return tensor.data_ptr(), tensor.stride()

    def _padded(self, elements: int) -> int:
        """An odd number of cache lines, so that rows do not compete for the same few sets."""
        line = 64 // self._alive[0].itemsize
        return (-(-elements // line) | 1) * line


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define(
    "recurrent(int cell, bool reverse, bool keep, Tensor x, Tensor h0, Tensor c0, Tensor w_ih,"
    " Tensor w_hh, Tensor b_ih, Tensor b_hh) -> (Tensor, Tensor, Tensor, Tensor)"
)
_LIBRARY.define(
    "recurrent_backward(int cell, bool reverse, bool to_x, bool to_h0, Tensor? above,"
    " Tensor? of_h_n, Tensor? of_c_n, Tensor records, Tensor w_ih, Tensor w_hh)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_LIBRARY.impl("recurrent", _forward, "CPU")
_LIBRARY.impl("recurrent_backward", _backward, "CPU")
