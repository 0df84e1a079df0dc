"""ATen operations in terms of the few that have instructions.

A rewrite takes the operation's arguments, and returns `NotImplemented` to leave it to torch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from covey.training.native.rewrites import attention, norms
from covey.training.recording.operations import aten

_gate = aten.threshold_backward.default  # `_gate(a, x, t)` is 0 where x <= t, and `a` elsewhere


def rewrite(labels: Tensor, function: Any, args: Any, kwargs: Any) -> Any:
    """Carry out an operation by its rewrite, in a step whose batch has these labels."""
    name = function.overloadpacket.__name__
    if name.startswith("_foreach_"):
        return _each(name.removeprefix("_foreach_"), *args, **kwargs)
    if name.startswith("nll_loss") and not any(_is(labels, arg) for arg in args):
        return NotImplemented  # labels that the user's loss has changed may mean "ignore"
    key = f"{name}.{function._overloadname}"
    if key in _REWRITES:
        return _REWRITES[key](*args, **kwargs)
    if (key := key.replace("_.", ".")) in _REWRITES:
        result = _REWRITES[key](*args, **kwargs)
        return result if result is NotImplemented else args[0].copy_(result)
    return NotImplemented


def _is(tensor: Tensor, other: object) -> bool:
    return isinstance(other, Tensor) and other.data_ptr() == tensor.data_ptr()


def _each(method: str, tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
    if method.startswith("addc") and len(args) == 3:
        kwargs, args = {"value": args[2]}, args[:2]
    results = [
        getattr(tensor, method)(*(it[n] if isinstance(it, list) else it for it in args), **kwargs)
        for n, tensor in enumerate(tensors)
    ]
    return None if method.endswith("_") else results


def _add_product(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if (beta, alpha) != (1, 1):
        return NotImplemented
    return (a.mm(b) if a.ndim == 2 else a.bmm(b)).add_(x)


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    sums = x.sum(dim, keepdim, dtype=dtype)
    return sums / (x.numel() // sums.numel())


def _variance(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(dim, True)
    sums = (centred * centred).sum(dim, keepdim)
    return sums / max(0, x.numel() // sums.numel() - (1 if correction is None else correction))


def _power(x: Tensor, exponent: float) -> Any:
    if exponent in (1, 2, 3):
        return x.clone() if exponent == 1 else x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return x.sqrt() if exponent > 0 else x.sqrt().reciprocal()
    return NotImplemented


def _clamp(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


def _normal_cdf(x: Tensor) -> Tensor:
    return ((x * math.sqrt(0.5)).erf() + 1) * 0.5


def _gelu(x: Tensor, approximate: str = "none") -> Any:
    return x * _normal_cdf(x) if approximate == "none" else NotImplemented


def _gelu_backward(above: Tensor, x: Tensor, approximate: str = "none") -> Any:
    if approximate != "none":
        return NotImplemented
    return above * _normal_cdf(x).add((x * x * -0.5).exp() * x, alpha=(2 * math.pi) ** -0.5)


def _silu_backward(above: Tensor, x: Tensor) -> Tensor:
    share = x.sigmoid()
    return above * share.addcmul(x * share, 1 - share)


def _reduced(each: Tensor, reduction: int) -> Tensor:
    return each if not reduction else each.mean() if reduction == 1 else each.sum()


def _squared_error_backward(above: Tensor, x: Tensor, y: Tensor, reduction: int) -> Tensor:
    return (x - y) * (above * (2 / x.numel() if reduction == 1 else 2))


def _likelihood(x: Tensor, y: Tensor, weight: Any, reduction: int, ignored: int) -> Any:
    if x.ndim != 2 or weight is not None or ignored >= 0:
        return NotImplemented
    return _reduced(-x.gather(1, y[:, None])[:, 0], reduction), x.new_full((), len(y))


def _likelihood_backward(
    above: Tensor, x: Tensor, y: Tensor, weight: Any, reduction: int, ignored: int, _total: Tensor
) -> Any:
    if x.ndim != 2 or weight is not None or ignored >= 0:
        return NotImplemented
    each = (above / (-len(y) if reduction == 1 else -1)).expand(len(y))
    return torch.zeros_like(x).scatter_add_(1, y[:, None], each[:, None])


def _rows(indices: Tensor, width: int) -> Tensor:
    return indices.contiguous().view(-1, 1).expand(-1, width)


def _embedding(table: Tensor, indices: Tensor, *_: Any) -> Any:
    if indices.dtype != torch.int64:
        return NotImplemented
    return table.gather(0, _rows(indices, table.shape[1])).view(*indices.shape, -1)


def _embedding_backward(
    above: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    if indices.dtype != torch.int64 or by_frequency:
        return NotImplemented
    table = above.new_zeros(rows, width := above.shape[-1])
    table.scatter_add_(0, _rows(indices, width), above.contiguous().view(-1, width))
    if padding >= 0:
        table[padding].zero_()
    return table


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    first = tensors[0]
    may_be_channels_last = first.ndim > 3 and not first.is_contiguous()
    if may_be_channels_last or len({(it.dtype, it.ndim) for it in tensors}) > 1:
        return NotImplemented
    shape, sizes = list(first.shape), [tensor.shape[dim] for tensor in tensors]
    shape[dim] = sum(sizes)
    whole = first.new_empty(shape)
    for part, tensor in zip(whole.split_with_sizes(sizes, dim), tensors, strict=True):
        part.copy_(tensor)
    return whole


def _among_zeros(view: Any) -> Callable[..., Tensor]:
    def backward(above: Tensor, shape: Sequence[int], *where: int) -> Tensor:
        view(whole := above.new_zeros(shape), *where).copy_(above)
        return whole

    return backward


_REWRITES: dict[str, Callable[..., Any]] = {
    "addmm.default": _add_product,
    "baddbmm.default": _add_product,
    "addcmul_.default": lambda x, a, b, value=1: x.add_(a * b, alpha=value),
    "addcdiv_.default": lambda x, a, b, value=1: x.add_(a / b, alpha=value),
    "mean.default": _mean,
    "mean.dim": _mean,
    "var.correction": _variance,
    "std.correction": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    "pow.Tensor_Scalar": _power,
    "rsqrt.default": lambda x: _power(x, -0.5),
    "clamp.default": _clamp,
    "hardtanh.default": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hardtanh_backward.default": lambda g, x, low, high: _gate(_gate(g, x, low), -x, -high),
    "leaky_relu.default": lambda x, slope=0.01: x.relu().add(x.clamp_max(0), alpha=slope),
    "leaky_relu_backward.default": lambda g, x, slope, _: _gate(g, x, 0).lerp(g, slope),
    "sigmoid_backward.default": lambda g, y: g * (1 - y) * y,
    "tanh_backward.default": lambda g, y: g * (1 - y * y),
    "gelu.default": _gelu,
    "gelu_backward.default": _gelu_backward,
    "silu.default": lambda x: x * x.sigmoid(),
    "silu_backward.default": _silu_backward,
    "mse_loss.default": lambda x, y, reduction=1: _reduced((x - y).pow(2), reduction),
    "mse_loss_backward.default": _squared_error_backward,
    "nll_loss_forward.default": _likelihood,
    "nll_loss_backward.default": _likelihood_backward,
    "embedding.default": _embedding,
    "embedding_dense_backward.default": _embedding_backward,
    "cat.default": _cat,
    "stack.default": lambda tensors, dim=0: _cat([it.unsqueeze(dim) for it in tensors], dim),
    "select_backward.default": _among_zeros(aten.select.int),
    "slice_backward.default": _among_zeros(aten.slice.Tensor),
    **attention.REWRITES,
    **norms.REWRITES,
}
