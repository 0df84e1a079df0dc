"""The stacked form of each ATen operation, where every tensor gains a leading axis of clients.

A matrix product becomes a batched one, an axis argument moves up by one, and so on.
"""

from collections.abc import Callable
from typing import Any

import torch

from covey.training.recording.operations import Operation, Slot, aten
from covey.training.recurrent.operation import RECURRENCE, stacked_recurrence
from covey.training.stacked.layers import RULES, Kernel


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Treat each element alone, though torch does not tag them as pointwise.
_ELEMENTWISE = _names(
    """_to_copy alias clone copy_ elu_backward empty_like fill_ full_like gelu_backward
    hardsigmoid_backward hardswish hardswish_backward hardtanh_backward leaky_relu_backward
    lift_fresh masked_fill_ native_dropout_backward ones_like softplus_backward zero_ zeros_like"""
)
# Name their axes in `dim` arguments and their shapes in `size` arguments, and nowhere else.
_BY_AXIS = _names(
    """_log_softmax _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data amax
    amin cat cumsum expand flip gather linalg_vector_norm logsumexp max mean min new_empty
    new_full new_ones new_zeros scatter scatter_ scatter_add scatter_add_ select select_backward
    slice slice_backward split split_with_sizes squeeze squeeze_ stack std sum transpose
    transpose_ unbind unsafe_split unsqueeze unsqueeze_ var var_mean"""
)
# Treat each sample alone and have no weights, so the clients can pass as one large batch.
_BY_SAMPLE = _names(
    """_adaptive_avg_pool2d _adaptive_avg_pool2d_backward avg_pool2d avg_pool2d_backward bmm
    baddbmm max_pool2d_with_indices max_pool2d_with_indices_backward
    _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward"""
)
_REDUCTIONS = {aten.sum.default: aten.sum.dim_IntList, aten.mean.default: aten.mean.dim}


def stacked(operation: Operation) -> Kernel | None:
    """The operation for many clients at once, or `None` if there is no rule for it."""
    function, arguments = operation.function, operation.arguments
    name = function.overloadpacket.__name__
    if function in _SPECIAL:
        return _SPECIAL[function](operation)
    if torch.Tag.pointwise in function.tags or name in _ELEMENTWISE:
        return _elementwise(operation)
    if function in _REDUCTIONS and (axes := list(range(arguments["self"].ndim))):
        return lambda **named: _REDUCTIONS[function](dim=[axis + 1 for axis in axes], **named)
    if name in _BY_AXIS:
        return _by_axis(operation)
    return _by_sample(operation) if name in _BY_SAMPLE else None


def _elementwise(operation: Operation) -> Kernel | None:
    """Broadcasting aligns the last axes, so a shorter operand needs ones after its client axis."""
    slots = {key: it for key, it in operation.arguments.items() if isinstance(it, Slot)}
    rank = max((slot.ndim for slot in slots.values()), default=0)
    short = {k: (slice(None), *[None] * (rank - s.ndim)) for k, s in slots.items() if s.ndim < rank}
    function = operation.function._op
    result = operation.results[0]
    # A scalar yields to the other operand's type, but would not once it had an axis.
    scalars = [slot for slot in slots.values() if slot.ndim == 0 and slot.dtype != torch.bool]
    if not slots or (result and any(slot.dtype != result.dtype for slot in scalars)):
        return None
    if not short:
        return function
    return lambda **named: function(**named | {key: named[key][it] for key, it in short.items()})


def _by_axis(operation: Operation) -> Kernel | None:
    function, arguments = operation.function, operation.arguments
    schema = {argument.name: argument.default_value for argument in function._schema.arguments}
    axes = {k: arguments.get(k, schema[k]) for k in ("dim", "dim0", "dim1", "dims") if k in schema}
    sizes = [key for key in ("size", "input_sizes") if key in schema]
    if not (axes or sizes) or any(axis in (None, []) for axis in axes.values()):
        return None
    name = function.overloadpacket.__name__
    scalar = any(slot.ndim == 0 for slot in operation.reads)
    if axes and scalar and name not in ("unsqueeze", "stack"):
        return None
    moved = {
        key: [a + (a >= 0) for a in axis] if isinstance(axis, list) else axis + (axis >= 0)
        for key, axis in axes.items()
    }
    source = operation.reads[0]
    lacking = len(arguments["size"]) - source.ndim if name == "expand" else 0

    def kernel(**named: Any) -> Any:
        for key in sizes:
            named[key] = [len(named["self" if "self" in named else "grad_output"]), *named[key]]
        if lacking:
            named["self"] = named["self"][(slice(None), *[None] * lacking)]
        return function._op(**named | moved)

    return kernel


def _by_sample(operation: Operation) -> Kernel | None:
    slots = {key: it for key, it in operation.arguments.items() if isinstance(it, Slot)}
    if len({(slot.ndim > 2, slot.shape[:1]) for slot in slots.values()}) > 1:
        return None

    def kernel(**named: Any) -> Any:
        clients = len(named[next(iter(slots))])
        result = operation.function._op(**named | {key: named[key].flatten(0, 1) for key in slots})
        results = result if isinstance(result, tuple) else (result,)
        return [tensor.unflatten(0, (clients, -1)) for tensor in results]

    return kernel


def _reshape(operation: Operation) -> Kernel:
    shape = operation.results[0].shape  # type: ignore[union-attr]
    return lambda self, **_: self.reshape(len(self), *shape)


def _transpose(operation: Operation) -> Kernel:
    return lambda self: self.mT if self.ndim == 3 else self


def _permute(operation: Operation) -> Kernel:
    return lambda self, dims: self.permute(0, *(axis + (axis >= 0) for axis in dims))


def _addmm(operation: Operation) -> Kernel:
    ones = (slice(None), *[None] * (2 - operation.arguments["self"].ndim))
    return lambda self, mat1, mat2, **scales: torch.baddbmm(self[ones], mat1, mat2, **scales)


def _nll_loss(operation: Operation) -> Kernel | None:
    """The plain case: one label a sample, none ignored or weighted, and a mean or no reduction."""
    arguments = operation.arguments
    plain = arguments["self"].ndim == 2 and arguments["weight"] is None
    if not plain or arguments["ignore_index"] >= 0 or arguments["reduction"] not in (0, 1):
        return None
    samples = arguments["self"].shape[0]

    def forward(self: torch.Tensor, target: torch.Tensor, reduction: int, **_: Any) -> Any:
        each = -self.gather(2, target[..., None])[..., 0]
        return each.mean(1) if reduction else each, self.new_full((len(self),), samples)

    def backward(
        grad_output: torch.Tensor,
        self: torch.Tensor,
        target: torch.Tensor,
        reduction: int,
        **_: Any,
    ) -> torch.Tensor:
        each = (grad_output / -samples)[:, None].expand_as(target) if reduction else -grad_output
        return torch.zeros_like(self).scatter_(2, target[..., None], each[..., None])

    return backward if "grad_output" in arguments else forward


_SPECIAL: dict[Any, Callable[[Operation], Kernel | None]] = {
    aten.view.default: _reshape,
    aten._unsafe_view.default: _reshape,
    aten.t.default: _transpose,
    aten.permute.default: _permute,
    aten.mm.default: lambda _: lambda self, mat2: torch.bmm(self, mat2),
    aten.addmm.default: _addmm,
    aten.nll_loss_forward.default: _nll_loss,
    aten.nll_loss_backward.default: _nll_loss,
    **RULES,
    RECURRENCE: lambda _: stacked_recurrence,
}
