"""A convolution, a norm, max-pooling and a rectifier, as one torch operation.

It is registered with the dispatcher, so that a recording of the step sees it.
"""

from functools import cache
from typing import Any

import torch

from covey.training.convolution.forms import Form, as_text, from_text


def block(form: Form, *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    """The result, then the batch's mean and unbiased variance if the norm is over the batch.

    The tensors are the input, the convolution's weight and bias, and the norm's gain, shift,
    running mean and running variance.
    """
    return _Block.apply(as_text(form), *tensors)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: str, x: torch.Tensor, *tensors: torch.Tensor | None) -> Any:
        y, kept, *statistics = torch.ops.covey.block.default(form, x, *tensors)
        ctx.save_for_backward(x, tensors[0], kept)
        ctx.mark_non_differentiable(*statistics)
        ctx.set_materialize_grads(False)
        ctx.form = form
        return y, *statistics

    @staticmethod
    def backward(ctx: Any, above: torch.Tensor | None, *_: None) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError("A fused convolution has no second derivative.")
        if above is None:
            return (None,) * 8
        wanted, (x, weight, kept) = ctx.needs_input_grad[1:6], ctx.saved_tensors
        found = iter(
            torch.ops.covey.block_backward.default(ctx.form, wanted, x, weight, above, kept)
        )
        return None, *[next(found) if want else None for want in wanted], None, None


def _forward(text: str, *tensors: Any) -> list[torch.Tensor]:
    return _run(_passes().forward, text, tensors)


def _backward(text: str, wanted: list[bool], *tensors: Any) -> list[torch.Tensor]:
    return _run(_passes().backward, text, tensors, tuple(wanted))


def _run(write: Any, text: str, tensors: Any, *settings: Any) -> list[torch.Tensor]:
    layouts = [None if it is None else (it.shape, it.stride()) for it in tensors]
    program = write(from_text(text), tensors[0].dtype, *settings, *layouts)
    return program.run([it for it in tensors if it is not None])


@cache
def _passes() -> Any:
    from covey.training.convolution import passes

    return passes


_LIBRARY = torch.library.Library("covey", "FRAGMENT")
_LIBRARY.define(
    "block(str form, Tensor x, Tensor? weight, Tensor? bias, Tensor? gain, Tensor? shift,"
    " Tensor? mean, Tensor? variance) -> Tensor[]"
)
_LIBRARY.define(
    "block_backward(str form, bool[] wanted, Tensor x, Tensor? weight, Tensor above, Tensor kept)"
    " -> Tensor[]"
)
_LIBRARY.impl("block", _forward, "CPU")
_LIBRARY.impl("block_backward", _backward, "CPU")
