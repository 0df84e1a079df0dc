"""The model as a value: named tensors, each with a role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

Tensors = dict[str, torch.Tensor]


class Role(NamedTuple):
    """What a tensor is, and where it lives.

    A `statistic` is a float buffer, such as a BatchNorm mean, and a `counter` any other buffer.
    A `shared` tensor travels each round, a `local` one stays with its client, and a `frozen` one
    is sent once.
    """

    kind: Literal["parameter", "statistic", "counter"]
    scope: Literal["shared", "local", "frozen"]


@dataclass(frozen=True)
class Model:
    """One version of the global model. Its shapes may differ from the version before."""

    tensors: Tensors
    roles: Mapping[str, Role]
    version: int = 0

    @property
    def shared(self) -> Tensors:
        """The tensors that travel each round."""
        return {k: t for k, t in self.tensors.items() if self.roles[k].scope == "shared"}

    @property
    def parameters(self) -> Tensors:
        """The shared tensors that gradients train."""
        return {k: t for k, t in self.shared.items() if self.roles[k].kind == "parameter"}

    def replace(self, tensors: Tensors) -> "Model":
        """The next version, with these tensors in place of the old ones."""
        return Model(self.tensors | tensors, self.roles, self.version + 1)


def widen(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Fit state to a layer that has grown, with zeros for the new units.

    >>> widen(torch.ones(1, 2), (2, 3)).tolist()
    [[1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]
    """
    if tensor.shape == tuple(shape):
        return tensor
    margins = [(0, new - old) for old, new in zip(tensor.shape, shape, strict=True)]
    return torch.nn.functional.pad(tensor, [side for pair in reversed(margins) for side in pair])


def nest(prefix: str, tensors: Tensors) -> Tensors:
    """Put tensors under `prefix/`, so that several sets can share one mapping."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors under `prefix/`."""
    start = f"{prefix}/"
    return {key.removeprefix(start): t for key, t in tensors.items() if key.startswith(start)}
