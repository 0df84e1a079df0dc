"""The sum of clipped gradients for a plain stack of dense layers, for many clients at once.

One record's gradient of a dense layer is the outer product of the layer's input and its output's
gradient. So its length is the product of theirs, and it need never be formed. See Goodfellow,
"Efficient Per-Example Gradient Computations".
"""

from collections.abc import Sequence
from copy import copy

import torch
import torch.nn.functional as F
from torch import nn

from covey.models.state import Tensors
from covey.training.batches import TARGET
from covey.training.objective import Objective
from covey.training.private.clipping import summed_loss
from covey.training.streams import Streams
from covey.updates.privacy import clip_factors

# Layers without weights, which treat each value alone.
_PLAIN = (nn.Identity, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
_KNOWN = (nn.Sequential, nn.Linear, nn.Dropout, nn.Flatten, *_PLAIN)
_VALUES_AT_ONCE = 1 << 21
_MOST_CLIENTS = 64

Layers = list[tuple[str, nn.Module]]


def dense_layers(objective: Objective) -> Layers | None:
    """The layers in order, if the model is nothing but those, each used once on flat records."""
    module, inputs = objective.network.module, objective.network.problem.model_inputs
    everything = list(module.named_modules(remove_duplicate=False))
    if list(inputs) != ["x"] or any(type(it) not in _KNOWN or _altered(it) for _, it in everything):
        return None
    layers = [(name, it) for name, it in everything if type(it) is not nn.Sequential]
    axes, weights = len(inputs["x"].shape), []
    for name, layer in layers:
        if isinstance(layer, nn.Flatten):
            axes = int(axes > 0 and (layer.start_dim, layer.end_dim) == (1, -1))
        if isinstance(layer, nn.Linear):
            if axes != 1:
                return None
            weights += _names(name)[: 1 + (layer.bias is not None)]
    return layers if axes and weights == list(objective.network.tensors()) else None


class DenseClipper:
    """Does what `Clipper` does. The records stay apart, since these layers cannot mix them."""

    def __init__(
        self, objective: Objective, trained: Sequence[str], bound: float, layers: Layers
    ) -> None:
        self._objective, self._bound = objective, bound
        self._layers = [(name, copy(layer)) for name, layer in layers]
        for _, layer in self._layers:
            vars(layer)["inplace"] = False  # a dense layer's output is needed afterwards
        own = objective.network.tensors()
        self._weights = sum(own[name].numel() for name in trained)
        self._width = sum(sum(tensor.shape) for tensor in own.values())
        self.at_once = max(1, _VALUES_AT_ONCE // self._width)

    def most_clients(self, records: float) -> int:
        """How many clients can step together, if each draws about so many records."""
        each = 4 * self._weights + records * self._width
        return int(min(max(1, _VALUES_AT_ONCE // each), _MOST_CLIENTS))

    def add(
        self, sums: Tensors, state: Tensors, batch: Tensors, sizes: list[int], streams: Streams
    ) -> None:
        """The batch has `max(sizes)` rows for each client, of which its first `sizes` count."""
        with torch.enable_grad():
            output, seen = self._forward(state, batch["x"], sizes, streams)
            seen = {name: it for name, it in seen.items() if sums.keys() & _names(name)}
            loss = summed_loss(self._objective, output, batch[TARGET])
            slopes = torch.autograd.grad(loss, [after for _, after in seen.values()])
        pairs: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        squares = output.new_zeros(len(sizes), max(sizes), dtype=torch.float64)
        for (name, (before, _)), slope in zip(seen.items(), slopes, strict=True):
            (weight, bias), pairs[name] = _names(name), (before.detach(), slope)
            inputs = _squares(before.detach()) if weight in sums else 0
            squares += _squares(slope) * (inputs + (bias in sums))
        rows = torch.arange(max(sizes), device=squares.device)
        factors = clip_factors(squares.sqrt(), self._bound) * (
            rows < rows.new_tensor(sizes)[:, None]
        )
        finite = bool(squares.isfinite().all())
        for name, (before, slope) in pairs.items():
            if not finite:
                before, slope = before.nan_to_num(0, 0, 0), slope.nan_to_num(0, 0, 0)
            (weight, bias), slope = _names(name), slope * factors.to(slope)[..., None]
            if weight in sums:
                sums[weight].baddbmm_(slope.mT, before)
            if bias in sums:
                sums[bias] += slope.sum(1)

    def _forward(
        self, state: Tensors, x: torch.Tensor, sizes: list[int], streams: Streams
    ) -> tuple[torch.Tensor, dict[str, tuple[torch.Tensor, torch.Tensor]]]:
        """The output, and each dense layer's input and output with an axis of clients."""
        seen = {}
        for name, layer in self._layers:
            if isinstance(layer, nn.Linear):
                (weight, bias), before = _names(name), x.unflatten(0, (len(sizes), -1))
                after = before @ state[weight].mT
                after = after + state[bias][:, None] if bias in state else after
                seen[name] = before, after.requires_grad_()
                x = after.flatten(0, 1)
            elif not isinstance(layer, nn.Dropout):
                x = layer(x)
            elif layer.p:
                masks = x.new_ones(len(sizes), max(sizes), *x.shape[1:])
                for client, size in enumerate(sizes):
                    streams.use(client)
                    F.dropout(masks[client, :size], layer.p, inplace=True)
                x = x * masks.flatten(0, 1)
        return x, seen


def _altered(layer: nn.Module) -> bool:
    hooks = (value for key, value in vars(layer).items() if key.endswith("hooks"))
    return "forward" in vars(layer) or any(hooks)


def _names(layer: str) -> list[str]:
    return [f"{layer}.{part}".lstrip(".") for part in ("weight", "bias")]


def _squares(rows: torch.Tensor) -> torch.Tensor:
    """In float64, where a tiny slope times a huge input cannot pass for nothing."""
    return torch.linalg.vector_norm(rows, dim=2, dtype=torch.float64).square()
