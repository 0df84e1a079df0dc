"""One direction of one recurrent layer, compiled, as a torch operation.

The operation only fills in tensors that torch has made. So a recorded step can plan that memory,
and call the kernel with nothing but addresses.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MODES = ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")
"""As `nn.RNNBase.mode` names them. A cell is a position in this."""

_LIKE = {torch.float32: np.zeros(0, np.float32), torch.float64: np.zeros(0, np.float64)}
_CHUNK = 64  # samples, over all steps, whose gradients are summed in one product


def run(cell: int, reverse: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
    """The outputs, and the last hidden state and memory.

    The tensors are the input, as `[steps, samples, features]`, the first hidden state and memory,
    and the four parameters in torch's order. Only an LSTM's memory means anything.
    """
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Recurrence.apply(cell, reverse, *tensors)
    return _forward(cell, reverse, False, *tensors)[:3]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: int, reverse: bool, *tensors: Tensor) -> Any:
        *results, records = _forward(cell, reverse, True, *tensors)
        ctx.save_for_backward(records, *tensors)
        ctx.set_materialize_grads(False)
        ctx.settings = cell, reverse
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *above: Tensor | None) -> Any:
        (cell, reverse), needed = ctx.settings, ctx.needs_input_grad[2:]
        way = _differentiable if torch.is_grad_enabled() else _backward
        found = way(cell, reverse, ctx.saved_tensors, above, needed)
        return None, None, *(it if need else None for it, need in zip(found, needed, strict=True))


def _differentiable(cell: int, reverse: bool, tensors: Any, above: Any, needed: Any) -> Any:
    """The gradients by torch's own layer, for a model that differentiates them again."""
    x, hidden, memory, *weights = tensors = [tensor.view_as(tensor) for tensor in tensors[1:]]
    state = (hidden[None], memory[None]) if MODES[cell] == "LSTM" else hidden[None]
    layer, turned = getattr(torch, MODES[cell].lower()), [0] * reverse
    output, *last = layer(x.flip(turned), state, weights, True, 1, 0.0, True, False, False)
    results = [output.flip(turned), *(it[0] for it in last)]
    used = [pair for pair in zip(results, above, strict=False) if pair[1] is not None]
    outputs, given = zip(*used, strict=True)
    wanted = [tensor for tensor, need in zip(tensors, needed, strict=True) if need]
    found = iter(torch.autograd.grad(outputs, wanted, given, create_graph=True))
    return [next(found) if need else None for need in needed]


def _forward(cell: int, reverse: bool, keep: bool, *given: Tensor) -> tuple[Tensor, ...]:
    """What `run` returns, then the records for the backward pass, if they are to be kept."""
    x, h0, _, w_ih, w_hh, *_ = given
    (steps, batch, _), layer = x.shape, _Layer.of(cell, w_ih, w_hh)
    record = _padded(layer.gates + layer.width + layer.depth, x)
    records = x.new_empty(steps + 1 if keep else 1, batch, record).expand(steps + 1, -1, -1)
    results = [x.new_empty(steps, *h0.shape), x.new_empty(h0.shape), x.new_empty(h0.shape), records]
    made = [*results, x.new_empty(layer.depth, _padded(layer.gates, x))]
    RECURRENCE(made, _dense_rows(given), False, [*layer, steps, batch, reverse])
    return tuple(results)


def _backward(
    cell: int, reverse: bool, tensors: Sequence[Tensor], above: Any, needed: Sequence[bool]
) -> list[Tensor]:
    """The gradient of each of `run`'s tensors, or anything in place of one that is not needed."""
    records, x, h0, _, w_ih, w_hh, b_ih, _ = tensors
    (steps, batch, _), layer = x.shape, _Layer.of(cell, w_ih, w_hh)
    of_output, *of_last = above
    if of_output is None:
        of_output = x.new_zeros(layer.width).expand(steps, batch, -1)
    found = [
        x.new_empty(x.shape if needed[0] else (1, 1, 1)),
        *(
            x.new_zeros(h0.shape) if it is None else x.new_empty(h0.shape).copy_(it)
            for it in of_last
        ),
        *(x.new_empty(it.shape) for it in (w_ih, w_hh, b_ih, b_ih)),
    ]
    chunk = max(1, _CHUNK // batch)
    made = [*found, x.new_empty(layer.depth + chunk * batch, _padded(layer.gates, x))]
    sizes = [*layer, steps, batch, reverse, chunk, *needed[:2]]
    RECURRENCE(made, _dense_rows([of_output, records, w_ih, w_hh]), True, sizes)
    return found


class _Layer(NamedTuple):
    """A layer's sizes, as `passes` explains them."""

    cell: int
    inputs: int
    width: int
    shared: int
    own: int

    @staticmethod
    def of(cell: int, w_ih: Tensor, w_hh: Tensor) -> "_Layer":
        (rows, inputs), width = w_ih.shape, w_hh.shape[1]
        own = width * (MODES[cell] == "GRU")
        return _Layer(cell, inputs, width, rows - own, own)

    @property
    def gates(self) -> int:
        return self.shared + 2 * self.own

    @property
    def depth(self) -> int:
        return self.width + 1 + self.inputs


def _padded(elements: int, like: Tensor) -> int:
    """An odd number of cache lines, so that rows do not compete for the same few sets."""
    line = 64 // like.itemsize
    return (-(-elements // line) | 1) * line


def _dense_rows(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in tensors]


def launcher(
    back: bool,
    sizes: Sequence[int],
    dtype: torch.dtype,
    strides: Sequence[Sequence[int]],
    clients: int,
) -> Callable[[Sequence[int]], None]:
    """The operation as a function of its tensors' addresses. Strides start with the clients'."""
    from covey.training.recurrent import passes

    kernel = passes.backward if back else passes.forward
    like, numbers = _LIKE[dtype], (clients, *map(int, sizes))
    views = [(own[0], *[0] * (4 - len(own)), *own[1:-1]) for own in strides]
    columns = list(zip(*views, strict=True))
    return lambda addresses: kernel(like, numbers, tuple(zip(addresses, *columns, strict=True)))


def stacked_recurrence(
    made: list[Tensor], given: list[Tensor], back: bool, sizes: list[int]
) -> list[None]:
    """The operation on tensors with a leading axis of clients."""
    tensors = [*made, *_dense_rows(given)]
    launch = launcher(back, sizes, made[0].dtype, [it.stride() for it in tensors], len(made[0]))
    launch([it.data_ptr() for it in tensors])
    return [None]


def _recurrence(made: list[Tensor], given: list[Tensor], back: bool, sizes: list[int]) -> None:
    tensors = [*made, *given]
    launch = launcher(back, sizes, made[0].dtype, [(0, *it.stride()) for it in tensors], 1)
    launch([it.data_ptr() for it in tensors])


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define("recurrence(Tensor(a!)[] made, Tensor[] given, bool back, int[] sizes) -> ()")
_LIBRARY.impl("recurrence", _recurrence, "CPU")
RECURRENCE = torch.ops.covey.recurrence.default
