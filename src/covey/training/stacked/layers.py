"""The stacked forms of layers, where each client has weights of its own."""

from collections.abc import Callable
from typing import Any

import torch

from covey.training.recording.operations import Operation, Slot, aten

Kernel = Callable[..., Any]
"""Takes an operation's arguments by name, with stacked tensors."""

_GROUPS_PAY_ON_A_CPU = False  # there, a grouped convolution is slower than its groups in turn


def _layer_norm(operation: Operation) -> Kernel | None:
    """Normalise all clients in one call, then apply each one's own scale and shift."""
    arguments = operation.arguments
    if arguments["weight"] is None or arguments["bias"] is None:
        return None
    outer = arguments["input"].ndim - len(arguments["normalized_shape"])
    ones, samples = (slice(None), *[None] * outer), list(range(1, outer + 1))

    def forward(weight: torch.Tensor, bias: torch.Tensor, **named: Any) -> Any:
        normal, mean, rstd = aten.native_layer_norm(weight=None, bias=None, **named)
        return torch.addcmul(bias[ones], normal, weight[ones]), mean, rstd

    def backward(grad_out: torch.Tensor, weight: torch.Tensor, **named: Any) -> Any:
        alone = named | {"weight": None, "bias": None, "output_mask": [True, False, False]}
        grad_input = aten.native_layer_norm_backward(grad_out * weight[ones], **alone)[0]
        normal = (named["input"] - named["mean"]).mul_(named["rstd"])
        return grad_input, normal.mul_(grad_out).sum(samples), grad_out.sum(samples)

    return (backward if "grad_out" in arguments else forward) if outer else None


def _embedding(operation: Operation) -> Kernel | None:
    """The gradient is that of the clients' tables end to end, which a GPU sums in a fixed order."""
    arguments = operation.arguments
    if arguments["indices"].dtype != torch.int64 or arguments.get("scale_grad_by_freq"):
        return None

    def forward(weight: torch.Tensor, indices: torch.Tensor, **_: Any) -> torch.Tensor:
        rows = indices.reshape(len(weight), -1, 1).expand(-1, -1, weight.shape[2])
        return weight.gather(1, rows).view(*indices.shape, -1)

    def backward(
        grad_output: torch.Tensor,
        indices: torch.Tensor,
        num_weights: int,
        padding_idx: int,
        **_: Any,
    ) -> torch.Tensor:
        every = len(indices) * num_weights
        starts = torch.arange(0, every, num_weights, device=indices.device)
        moved = (indices.reshape(len(indices), -1) + starts[:, None]).view(indices.shape)
        tables = aten.embedding_dense_backward(grad_output, moved, every, -1, False)
        tables = tables.unflatten(0, (len(indices), -1))
        if padding_idx >= 0:
            tables[:, padding_idx].zero_()
        return tables

    return backward if "grad_output" in arguments else forward


def _side_by_side(operation: Operation, call: Kernel) -> Kernel | None:
    """Run a layer once, with each client's channels beside the others'.

    The weights' first axes are joined, and in a batch of maps their second.
    """
    source = operation.arguments["input"]
    if source.on_cpu and source.ndim > 2 and not _GROUPS_PAY_ON_A_CPU:
        return None
    slots = [key for key, it in operation.arguments.items() if isinstance(it, Slot)]

    def kernel(**named: Any) -> Any:
        clients = len(named["input"])
        for key in slots:
            if key in ("input", "grad_out", "grad_output"):
                named[key] = named[key].transpose(0, 1).flatten(1, 2)
            elif key.startswith("running"):  # which must be changed in place
                named[key] = named[key].view(-1) if named[key].stride(0) else named[key].flatten()
            else:
                named[key] = named[key].flatten(0, 1)
        first, *rest = call(clients, **named)
        maps, *others = operation.results
        if maps:
            apart = first.unflatten(1, (clients, -1)).transpose(0, 1)
            # As it was laid out, or dropout would draw its mask in another order.
            strides = maps.shape.numel(), *maps.strides
            first = first.new_empty_strided(apart.shape, strides).copy_(apart)
        each = zip(others, rest, strict=True)
        return first, *(slot and it.reshape(clients, *slot.shape) for slot, it in each)

    return kernel


def _convolution(operation: Operation) -> Kernel | None:
    def call(clients: int, groups: int, **named: Any) -> Any:
        if "grad_output" not in named:
            return [operation.function(groups=groups * clients, **named)]
        named["bias_sizes"] = [named["grad_output"].shape[1]]
        return operation.function(groups=groups * clients, **named)

    return _side_by_side(operation, call)


def _batch_norm(operation: Operation) -> Kernel | None:
    return _side_by_side(operation, lambda _, **named: operation.function(**named))


def _cudnn_batch_norm(operation: Operation) -> Kernel | None:
    """By torch's own kernel, which needs no opaque reserve to pass from forward to backward."""

    def forward(_: int, exponential_average_factor: float, epsilon: float, **named: Any) -> Any:
        found = aten.native_batch_norm(momentum=exponential_average_factor, eps=epsilon, **named)
        return *found, found[0].new_empty(0, dtype=torch.uint8)

    def backward(
        _: int,
        grad_output: torch.Tensor,
        save_var: torch.Tensor,
        epsilon: float,
        reserveSpace: torch.Tensor,
        **named: Any,
    ) -> Any:
        named |= {"save_invstd": save_var, "train": True, "eps": epsilon}
        return aten.native_batch_norm_backward(grad_output, output_mask=[True] * 3, **named)

    reserve = operation.arguments.get("reserveSpace") or operation.results[-1]
    if (reserve and reserve.shape.numel()) or not operation.arguments.get("training", True):
        return None
    return _side_by_side(operation, backward if "grad_output" in operation.arguments else forward)


RULES: dict[Any, Callable[[Operation], Kernel | None]] = {
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm,
    aten.embedding.default: _embedding,
    aten.embedding_dense_backward.default: _embedding,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution,
    aten.native_batch_norm.default: _batch_norm,
    aten.native_batch_norm_backward.default: _batch_norm,
    aten.cudnn_batch_norm.default: _cudnn_batch_norm,
    aten.cudnn_batch_norm_backward.default: _cudnn_batch_norm,
}
