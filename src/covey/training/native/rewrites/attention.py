"""Rewrites of softmax, and of attention over short sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_SCORES = 1 << 18  # beyond which they leave the cache, and torch's kernel is quicker


def _shifted(x: Tensor, dim: int) -> Tensor:
    x = x.contiguous()
    return x - x.amax(dim, True)


def _softmax(x: Tensor, dim: int, _widen: bool) -> Tensor:
    powers = _shifted(x, dim).exp()
    return powers / powers.sum(dim, True)


def _log_softmax(x: Tensor, dim: int, _widen: bool) -> Tensor:
    shifted = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, True).log()


def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Any:
    """A row that is masked throughout gives zeros."""
    if dtype not in (None, x.dtype):
        return NotImplemented
    x, limits = x.contiguous(), torch.finfo(x.dtype)
    powers = (x - x.amax(dim, True).clamp_min(limits.min)).exp()
    return powers / powers.sum(dim, True).clamp_min(limits.tiny)


def _softmax_backward(above: Tensor, shares: Tensor, dim: int, _dtype: Any = None) -> Tensor:
    return shares * (above - (shares * above).sum(dim, True))


def _log_softmax_backward(above: Tensor, logs: Tensor, dim: int, _dtype: Any) -> Tensor:
    return above - logs.exp() * above.sum(dim, True)


def _heads(x: Tensor) -> Tensor:
    return x.contiguous().view(-1, *x.shape[2:])


def _is_short(query: Tensor, key: Tensor) -> bool:
    scores = query.shape[:3].numel() * key.shape[2]
    return query.shape[:2] == key.shape[:2] and scores <= _MOST_SCORES


def _shares(query: Tensor, key: Tensor, causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = _heads(query).bmm(_heads(key).mT) * scale
    if mask is not None:
        scores.view(*query.shape[:3], -1).add_(mask)
    if causal:
        scores.add_(scores.new_full(scores.shape[1:], -torch.inf).triu(1))
    return _safe_softmax(scores, -1)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _dropout: float = 0.0,
    causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if not _is_short(query, key):
        return NotImplemented
    scale = query.shape[3] ** -0.5 if scale is None else scale
    mixed = _shares(query, key, causal, attn_mask, scale).bmm(_heads(value))
    # The second result serves only the backward pass, which here works the shares out again.
    return mixed.view(*query.shape[:3], -1), query.new_empty(query.shape[:3])


def _attend_backward(
    above: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *rest: Any,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if not _is_short(query, key):
        return NotImplemented
    query, key, above = query.contiguous(), key.contiguous(), _heads(above)
    scale = query.shape[3] ** -0.5 if scale is None else scale
    shares = _shares(query, key, rest[-1], attn_mask, scale)
    scores = _softmax_backward(above.bmm(_heads(value).mT), shares, -1) * scale
    return (
        scores.bmm(_heads(key)).view(query.shape),
        scores.mT.bmm(_heads(query)).view(key.shape),
        shares.mT.bmm(above).view(value.shape),
    )


REWRITES: dict[str, Callable[..., Any]] = {
    "_softmax.default": _softmax,
    "_safe_softmax.default": _safe_softmax,
    "_log_softmax.default": _log_softmax,
    "_softmax_backward_data.default": _softmax_backward,
    "_log_softmax_backward_data.default": _log_softmax_backward,
    "_scaled_dot_product_flash_attention_for_cpu.default": _attend,
    "_scaled_dot_product_flash_attention_for_cpu_backward.default": _attend_backward,
}
