"""A convolution, a norm, max-pooling and a rectifier, as one torch operation.

It is registered with the dispatcher, so that a recording of the step sees it.
"""

from typing import Any

import numpy as np
import torch

from covey.training.kernels.forms import Form, as_text, from_text


def block(form: Form, *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    """The result, then the batch's mean and unbiased variance if the norm is over the batch.

    The tensors are the input, the convolution's weight and bias, and the norm's gain, shift,
    running mean and running variance.
    """
    return _Block.apply(as_text(form), *tensors)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: str, x: torch.Tensor, *tensors: torch.Tensor | None) -> Any:
        y, mean, variance, *saved = torch.ops.covey.block.default(form, x, *tensors)
        ctx.save_for_backward(tensors[0], *saved)
        ctx.mark_non_differentiable(mean, variance)
        ctx.set_materialize_grads(False)
        ctx.form, ctx.shape = form, x.shape
        return y, mean, variance

    @staticmethod
    def backward(ctx: Any, above: torch.Tensor | None, *_: None) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError("A fused convolution has no second derivative.")
        if above is None:
            return (None,) * 8
        wanted = ctx.needs_input_grad[1:6]
        arguments = ctx.form, ctx.shape, wanted, above, *ctx.saved_tensors
        found = iter(torch.ops.covey.block_backward.default(*arguments))
        return None, *[next(found) if want else None for want in wanted], None, None


def _forward(form: str, x: torch.Tensor, *tensors: torch.Tensor | None) -> list[torch.Tensor]:
    from covey.training.kernels import passes

    vectors = (None if it is None else it.numpy(force=True) for it in tensors[1:])
    y, *rest = passes.forward(from_text(form), _image(x), _image(tensors[0]), *vectors)
    return [torch.from_numpy(it) for it in (y if x.ndim == 4 else y[:, :, 0], *rest)]


def _backward(
    form: str, shape: list[int], wanted: list[bool], above: torch.Tensor, weight: Any, *saved: Any
) -> list[torch.Tensor]:
    from covey.training.kernels import passes

    flat = len(shape) == 3
    sizes = (*shape[:2], 1, shape[2]) if flat else tuple(shape)
    arrays = _image(above), _image(weight), *(it.numpy(force=True) for it in saved)
    found = passes.backward(from_text(form), sizes, wanted, *arrays)
    return [
        torch.from_numpy(it[:, :, 0] if flat and it.ndim == 4 else it)
        for it, want in zip(found, wanted, strict=True)
        if want
    ]


def _image(tensor: torch.Tensor | None) -> Any:
    if tensor is None:
        return None
    array: np.ndarray = tensor.numpy(force=True)
    return array if array.ndim == 4 else array[:, :, None]


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define(
    "block(str form, Tensor x, Tensor? weight, Tensor? bias, Tensor? gain, Tensor? shift,"
    " Tensor? mean, Tensor? variance) -> Tensor[]"
)
_LIBRARY.define(
    "block_backward(str form, int[] shape, bool[] wanted, Tensor above, Tensor? weight, Tensor x,"
    " Tensor maps, Tensor table, Tensor winners) -> Tensor[]"
)
_LIBRARY.impl("block", _forward, "CPU")
_LIBRARY.impl("block_backward", _backward, "CPU")
