"""Find the head and the normalisation layers of any module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from covey.models.building import try_out
from covey.models.network import Network

_BATCH_NORMS = nn.modules.batchnorm._BatchNorm
_OTHER_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.instancenorm._InstanceNorm)


def head(network: Network) -> list[str]:
    """The tensors of the last weighted layer that the prediction passes, and of any after it.

    The module is run to find it, since layers may be declared in any order.
    """
    tensors = network.tensors()
    trained = {k: t for k, t in tensors.items() if isinstance(t, nn.Parameter) and t.requires_grad}
    with _Uses({id(tensor): name for name, tensor in tensors.items()}) as uses:
        output = try_out(network, with_graph=True)
    if not output.requires_grad:
        return []
    gradients = torch.autograd.grad(output.sum(), list(trained.values()), allow_unused=True)
    reached = {name for name, it in zip(trained, gradients, strict=True) if it is not None}
    found: set[str] = set()
    for names in reversed(uses.calls):
        if reached & names:
            found |= names
            if any(tensors[name].ndim > 1 for name in reached & names):
                break
    layers = {name.rpartition(".")[0] for name in found} - {""}
    return [name for name in tensors if name in found or name.rpartition(".")[0] in layers]


def norms(network: Network) -> list[str]:
    """The tensors of the BatchNorm layers or, if there are none, of other normalisation layers."""
    layers = dict(network.module.named_modules())
    owners = {name: layers[name.rpartition(".")[0]] for name in network.tensors()}
    batch = [name for name, owner in owners.items() if isinstance(owner, _BATCH_NORMS)]
    return batch or [name for name, owner in owners.items() if isinstance(owner, _OTHER_NORMS)]


class _Uses(TorchFunctionMode):
    """Notes which of some tensors each operation takes."""

    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__()
        self._names = names
        self.calls: list[set[str]] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [*args, *(kwargs or {}).values()]
        given += [each for it in given if isinstance(it, list | tuple) for each in it]
        outputs = result if isinstance(result, tuple) else [result]
        if any(isinstance(it, torch.Tensor) and it.grad_fn for it in outputs):
            self.calls.append({self._names[id(it)] for it in given if id(it) in self._names})
        return result
