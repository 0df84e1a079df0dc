"""A recorded step: a flat list of ATen operations, with slots in place of tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

aten = torch.ops.aten


class Unrepeatable(Exception):
    """The step cannot be replayed on other data, or is too large for that to pay."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of the recorded step.

    Attributes:
        memory: The number of its storage, which its views share.
        offset: In elements, from the first tensor that was seen in that storage.
    """

    number: int
    shape: torch.Size
    dtype: torch.dtype
    on_cpu: bool
    memory: int
    offset: int
    strides: tuple[int, ...]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def describes(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor has this shape, type and layout."""
        return (tensor.shape, tensor.dtype, tensor.stride()) == (
            self.shape,
            self.dtype,
            self.strides,
        )


@dataclass(frozen=True)
class Operation:
    """One call, with its arguments by name."""

    function: Any
    arguments: dict[str, Any]
    results: list[Slot | None]

    @cached_property
    def reads(self) -> list[Slot]:
        """The slots among the arguments."""
        return [slot for key in self._tensors for slot in _slots(self.arguments[key])]

    @cached_property
    def writes(self) -> list[Slot]:
        """Those that it declares that it changes."""
        if not (schema := self.function._schema).is_mutable:
            return []
        changed = [it.name for it in schema.arguments if it.alias_info and it.alias_info.is_write]
        return [slot for key in changed for slot in _slots(self.arguments.get(key))]

    @cached_property
    def random(self) -> bool:
        """Whether it draws random numbers. Attention does so only with dropout."""
        seeded = torch.Tag.nondeterministic_seeded in self.function.tags
        return seeded and self.arguments.get("dropout_p", 1) != 0

    def bound(self, value: Callable[[Slot], Any]) -> dict[str, Any]:
        """The arguments, with a value for each slot."""
        bound = self.arguments.copy()
        for key in self._tensors:
            it = bound[key]
            bound[key] = value(it) if isinstance(it, Slot) else [s and value(s) for s in it]
        return bound

    @cached_property
    def _tensors(self) -> list[str]:
        return [key for key, argument in self.arguments.items() if _slots(argument)]


@dataclass(frozen=True)
class Tape:
    """A recorded step. Its inputs are slots 0, 1, and so on.

    Attributes:
        constants: The tensors that came from nowhere, such as frozen weights, by slot.
        memories: The bytes of each storage.
        outside: The first of those tensors in each storage that holds no other kind, by memory.
        separate: Whether each input has a storage of its own, and each storage one real type.
        footprint: The bytes of all the tensors that the step makes.
    """

    operations: list[Operation]
    inputs: int
    outputs: list[Slot | None]
    slots: int
    constants: dict[int, torch.Tensor]
    memories: list[int]
    outside: dict[int, torch.Tensor]
    separate: bool
    footprint: int


def _slots(argument: Any) -> Sequence[Slot]:
    if isinstance(argument, list | tuple):
        return [item for item in argument if isinstance(item, Slot)]
    return [argument] if isinstance(argument, Slot) else []
