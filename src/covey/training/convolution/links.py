"""Which torch calls a fused block can stand for, and the block that a chain of them makes.

A chain is a convolution, a norm, and then max-pooling and a rectifier in either order. Any part may
be missing. Each link takes the arguments of its torch function, and gives `None` for whatever the
kernels do not do, which includes all that torch would refuse.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from covey.training.convolution.forms import Form, Pair

_FEWEST_PIXELS = 16  # in a map, for a norm to start a chain
_MOST_IN_A_WINDOW = 127  # as the winner's place is kept in a byte
_NOTHING = Form()


class Chain(NamedTuple):
    """Calls that have not run yet. `shape` is that of their result."""

    x: Tensor
    shape: tuple[int, ...]
    form: Form = _NOTHING
    convolution: tuple[Any, ...] = (None, None)
    """The weight and bias."""
    norm: tuple[Any, ...] = (None, None, None, None)
    """The gain, shift, running mean and running variance."""
    momentum: float = 0.0

    @property
    def sides(self) -> Pair:
        """The result's height and width."""
        return self.shape[-2] if len(self.shape) == 4 else 1, self.shape[-1]

    def resized(self, channels: int, sides: Pair, **changes: Any) -> "Chain | None":
        """With a result of another shape, unless that is empty."""
        shape = (self.shape[0], channels, *sides[4 - len(self.shape) :])
        return self._replace(shape=shape, **changes) if min(shape) > 0 else None

    def takes(self, shape: tuple[int, ...], *tensors: Any) -> bool:
        """Whether each tensor is missing, or of this shape and like the input."""
        dtype = self.x.dtype
        return all(
            it is None or (_plain(it) and it.dtype == dtype and it.shape == shape) for it in tensors
        )


def begin(x: Any) -> Chain | None:
    """An empty chain, on a batch of sequences or images."""
    fits = _plain(x) and x.ndim in (3, 4) and x.dtype in (torch.float32, torch.float64)
    return Chain(x, tuple(x.shape)) if fits and x.numel() else None


def _convolution(axes: int) -> Callable[..., Chain | None]:
    def link(
        chain: Chain,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Chain | None:
        if not len(chain.shape) == weight.ndim == axes + 2 or groups != 1 or _begun(chain):
            return None
        channels, kernel = weight.shape[0], _pair(weight.shape[2:], axes, 1)
        stride, dilation = _pair(stride, axes, 1), _pair(dilation, axes, 1)
        if padding == "same":
            spare = [d * (k - 1) for d, k in zip(dilation, kernel, strict=True)]
            if spare[0] % 2 or spare[1] % 2 or stride != (1, 1):
                return None
            padding = [it // 2 for it in spare[-axes:]]
        padding = _pair(0 if padding == "valid" else padding, axes, 0)
        fits = chain.takes((channels, chain.shape[1], *weight.shape[2:]), weight)
        if min(*kernel, *stride, *dilation) < 1 or min(padding) < 0 or not fits:
            return None
        form = Form(stride, padding, dilation)
        sides = form.convolved(chain.sides, kernel)
        longer = chain.resized(channels, sides, form=form, convolution=(weight, bias))
        return longer if chain.takes((channels,), bias) else None

    return link


def _batch_norm(
    chain: Chain,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Chain | None:
    missing = (running_mean is None) + (running_var is None)
    if missing not in (0, 2 * training):
        return None
    chain = chain._replace(momentum=momentum if training and not missing else 0.0)
    kind = "batch" if training else "running"
    return _norm(chain, (weight, bias, running_mean, running_var), norm=kind, epsilon=float(eps))


def _group_norm(
    chain: Chain,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Chain | None:
    if num_groups < 1 or chain.shape[1] % num_groups:
        return None
    settings = {"groups": int(num_groups), "epsilon": float(eps)}
    return _norm(chain, (weight, bias, None, None), norm="group", **settings)


def _norm(chain: Chain, tensors: tuple[Any, ...], **settings: Any) -> Chain | None:
    form, pixels = chain.form, chain.sides[0] * chain.sides[1]
    if form.norm or _pools(form) or form.slope != 1 or settings["epsilon"] <= 0:
        return None
    pays = pixels > 1 if _begun(chain) else pixels >= _FEWEST_PIXELS and chain.x.stride(1) == 1
    fits = pays and chain.takes(chain.shape[1:2], *tensors)
    return chain._replace(form=form._replace(**settings), norm=tensors) if fits else None


def _max_pool(axes: int) -> Callable[..., Chain | None]:
    def link(
        chain: Chain,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Chain | None:
        if len(chain.shape) != axes + 2 or return_indices or _pools(chain.form):
            return None
        window, padding = _pair(kernel_size, axes, 1), _pair(padding, axes, 0)
        stride = window if stride in (None, [], ()) else _pair(stride, axes, 1)
        each = zip(chain.sides, window, stride, padding, _pair(dilation, axes, 1), strict=True)
        if not all(0 <= 2 * p <= k <= n + 2 * p and k > 0 < s and d == 1 for n, k, s, p, d in each):
            return None
        if window[0] * window[1] > _MOST_IN_A_WINDOW:
            return None
        form = chain.form._replace(
            window=window, window_stride=stride, window_padding=padding, ceil=bool(ceil_mode)
        )
        return chain.resized(chain.shape[1], form.pooled(chain.sides), form=form)

    return link


def _relu(chain: Chain, inplace: bool = False) -> Chain | None:
    return _leaky_relu(chain, 0.0)


def _leaky_relu(chain: Chain, negative_slope: float = 0.01, inplace: bool = False) -> Chain | None:
    """It keeps the order of values, so it may as well come after the pooling."""
    if not (_begun(chain) and chain.form.slope == 1 and 0 <= negative_slope < 1):
        return None
    return chain._replace(form=chain.form._replace(slope=float(negative_slope)))


def _begun(chain: Chain) -> bool:
    return chain.convolution[0] is not None or chain.form != _NOTHING


def _pools(form: Form) -> bool:
    return form.window != (1, 1) or form.window_stride != (1, 1)


def _plain(x: Any) -> bool:
    return type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout == torch.strided


def _pair(sizes: Any, axes: int, neutral: int) -> Pair:
    """A setting for the height and the width."""
    sizes = [*sizes] if isinstance(sizes, tuple | list) else [sizes]
    height, width = [neutral] * (2 - axes) + sizes * (axes if len(sizes) == 1 else 1)
    return height.__index__(), width.__index__()


LINKS: dict[Any, Callable[..., Chain | None]] = {
    F.conv1d: _convolution(1),
    F.conv2d: _convolution(2),
    F.batch_norm: _batch_norm,
    F.group_norm: _group_norm,
    **dict.fromkeys([F.max_pool1d, torch.max_pool1d], _max_pool(1)),
    **dict.fromkeys([F.max_pool2d, torch.max_pool2d], _max_pool(2)),
    **dict.fromkeys([F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_], _relu),
    F.leaky_relu: _leaky_relu,
}
