"""Rewrites of layer and batch normalisation."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def _normalised(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """With the mean, the variance and the factor that was applied."""
    mean = x.mean(axes, True)
    centred = x - mean
    variance = (centred * centred).mean(axes, True)
    factor = (variance + eps).rsqrt()
    return centred * factor, mean, variance, factor


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None:
        return x if bias is None else x + bias
    return x * weight if bias is None else bias.addcmul(x, weight)


def _gradients(
    above: Tensor,
    centred: Tensor,
    factor: Tensor,
    weight: Tensor | None,
    axes: list[int],
    samples: list[int],
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """Of the input, the weight and the bias, if `axes` were normalised."""
    normal, inner = centred * factor, _affine(above, weight, None)
    along = normal * (inner * normal).mean(axes, True)
    of_input = (inner - inner.mean(axes, True) - along) * factor
    found = of_input, (above * normal).sum(samples), above.sum(samples)
    return tuple(it if asked else None for it, asked in zip(found, wanted, strict=True))


def _layer(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    normal, mean, _, factor = _normalised(x.contiguous(), [*range(-len(shape), 0)], eps)
    return _affine(normal, weight, bias).contiguous(), mean, factor


def _layer_backward(
    above: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, factor: Tensor, *rest: Any
) -> Any:
    (weight, _, wanted), outer = rest, x.ndim - len(shape)
    if not outer:
        return NotImplemented
    axes, samples = [*range(outer, x.ndim)], [*range(outer)]
    return _gradients(above.contiguous(), x - mean, factor, weight, axes, samples, wanted)


def _batch(x: Tensor, weight: Any, bias: Any, means: Any, variances: Any, *rest: Any) -> Any:
    """Only of plain features. On maps, torch's few passes over memory are quicker."""
    training, momentum, eps = rest
    if x.ndim != 2 or not training:
        return NotImplemented
    normal, mean, variance, factor = _normalised(x.contiguous(), [0], eps)
    if means is not None:
        means.lerp_(mean[0], momentum)
        variances.lerp_(variance[0] * (len(x) / (len(x) - 1)), momentum)
    return _affine(normal, weight, bias), mean[0], factor[0]


def _batch_backward(above: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    _, _, mean, factor, training, _, wanted = rest
    if x.ndim != 2 or not training:
        return NotImplemented
    return _gradients(above, x - mean, factor, weight, [0], [0], wanted)


REWRITES: dict[str, Callable[..., Any]] = {
    "native_layer_norm.default": _layer,
    "native_layer_norm_backward.default": _layer_backward,
    "native_batch_norm.default": _batch,
    "native_batch_norm_backward.default": _batch_backward,
}
