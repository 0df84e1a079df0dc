"""Record one training step, forward and backward, as a flat list of ATen operations."""

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from covey.randomness import global_states
from covey.training.recording.operations import Operation, Slot, Tape, Unrepeatable, aten

_READS_VALUES = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__float__, Tensor.__int__}
_READS_LISTS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_READS_INDICES = {torch.tensor_split, Tensor.tensor_split}
_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

Rewrite = Callable[[Any, Any, Any], Any]
"""Given an operation and its arguments, carries it out by others, or returns `NotImplemented`."""


def record(
    step: Callable[[], Sequence[Tensor | None]],
    inputs: Sequence[Tensor],
    module: nn.Module,
    most_bytes: int,
    rewrite: Rewrite | None = None,
) -> Tape:
    """Run `step` and return what it did, or raise `Unrepeatable`.

    A tape holds only tensor operations. So a step is refused if it reads a tensor's values in
    Python, draws from Python's or NumPy's generators, assigns to a tensor's `.data`, or changes an
    attribute of the module.
    """
    recorder = _Recorder(inputs, most_bytes, rewrite)
    before = global_states(), list(_attributes(module))
    with _NoPeeking(), recorder:
        results = step()
    if before != (global_states(), list(_attributes(module))):
        raise Unrepeatable("it keeps state in Python")
    outputs = [None if result is None else recorder.slot(result) for result in results]
    return Tape(
        _needed(recorder.operations, outputs),
        len(inputs),
        outputs,
        len(recorder.kept),
        recorder.constants,
        [first.untyped_storage().nbytes() for first in recorder.firsts],
        recorder.outside,
        recorder.separate,
        recorder.footprint,
    )


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor], most_bytes: int, rewrite: Rewrite | None) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.constants: dict[int, Tensor] = {}
        self.outside: dict[int, Tensor] = {}
        self.kept: list[Tensor] = []  # so that no id is used twice
        self.firsts: list[Tensor] = []  # of each storage
        self.footprint, self._most_bytes, self._rewrite = 0, most_bytes, rewrite
        self._slots: dict[int, Slot] = {}
        self._memories: dict[int, tuple[int, int]] = {}
        self.separate = True
        for tensor in inputs:
            self._new_slot(tensor)
        self.separate &= len(self.firsts) == len(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes a second

    def slot(self, tensor: Tensor) -> Slot:
        """The slot of a tensor. One that came from nowhere is a constant."""
        if id(tensor) not in self._slots:
            known, slot = len(self.firsts), self._new_slot(tensor)
            self.constants[slot.number] = tensor.detach()
            if slot.memory == known:
                self.outside[slot.memory] = self.constants[slot.number]
        slot = self._slots[id(tensor)]
        memory, _ = self._memories.get(tensor.untyped_storage()._cdata, (None, 0))
        if memory != slot.memory or not slot.describes(tensor):
            raise Unrepeatable("it assigns to a tensor's data")
        return slot

    def _new_slot(self, tensor: Tensor) -> Slot:
        if tensor.layout != torch.strided or (tensor.numel() and not tensor.data_ptr()):
            raise Unrepeatable("it uses sparse or other unusual tensors")
        storage, offset = tensor.untyped_storage()._cdata, int(tensor.storage_offset())
        memory, origin = self._memories.setdefault(storage, (len(self.firsts), offset))
        if memory == len(self.firsts):
            self.firsts.append(tensor)
        self.separate &= tensor.dtype == self.firsts[memory].dtype and not tensor.is_complex()
        place = memory, offset - origin, tensor.stride()
        slot = Slot(len(self.kept), tensor.shape, tensor.dtype, tensor.is_cpu, *place)
        self._slots[id(tensor)] = slot
        self.kept.append(tensor)
        return slot

    def _with_slots(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._with_slots(item) for item in argument]
        return self.slot(argument) if isinstance(argument, Tensor) else argument

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _depends_on_values(func, args):
            raise Unrepeatable(f"{func} depends on the data")
        if func is aten.lift_fresh.default and args[0].is_floating_point():
            func = aten.clone.default  # each step gets a new `torch.tensor(0.0)`, to add to
        if self._rewrite and not func.is_view:
            with self:
                if (result := self._rewrite(func, args, kwargs or {})) is not NotImplemented:
                    return result
        schema, (names, defaults) = func._schema, _signature(func)
        named = defaults | dict(zip(names, args, strict=False)) | (kwargs or {})
        arguments = {key: self._with_slots(argument) for key, argument in named.items()}
        target = arguments.get("self")
        if schema.is_mutable and isinstance(target, Slot) and target.number in self.constants:
            raise Unrepeatable("it changes a tensor outside its state_dict")

        result = func(*args, **(kwargs or {}))
        leaves = list(result) if isinstance(result, tuple | list) else [result]
        if not all(leaf is None or isinstance(leaf, Tensor) for leaf in leaves):
            return result  # a question about shapes or types, which are the same every time
        if not (func.is_view or schema.is_mutable):
            self.footprint += sum(leaf.nbytes for leaf in leaves if leaf is not None)
        if self.footprint > self._most_bytes:
            raise Unrepeatable("it is large")
        if func is aten.detach.default:  # autograd's own bookkeeping
            self._slots[id(result)] = arguments["self"]
            self.kept.append(result)
            return result
        slots = [None if leaf is None else self._new_slot(leaf) for leaf in leaves]
        self.operations.append(Operation(func, arguments, slots))
        return result


class _NoPeeking(TorchFunctionMode):
    """Catches the ways of reading a tensor that pass the dispatcher by."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [*args, *(kwargs or {}).values()]
        if func in _READS_LISTS:
            read = tree_leaves([it for it in given if isinstance(it, list | tuple)])
        else:
            read = given if func in _READS_VALUES else given[1:] if func in _READS_INDICES else []
        if any(isinstance(it, Tensor) for it in read):
            raise Unrepeatable("it reads a tensor in Python")
        return func(*args, **(kwargs or {}))


@cache
def _signature(func: Any) -> tuple[list[str], dict[str, Any]]:
    """The arguments' names, and the one default that matters to a tape."""
    arguments = func._schema.arguments
    defaults = {it.name: it.default_value for it in arguments if it.name == "dropout_p"}
    return [it.name for it in arguments], defaults


def _depends_on_values(func: Any, args: Any) -> bool:
    if func is aten.index.Tensor:
        return any(index is not None and index.dtype != torch.int64 for index in args[1])
    return not _BY_VALUES.isdisjoint(func.tags)


def _attributes(module: nn.Module) -> Iterator[object]:
    for layer in module.modules():
        for name, value in vars(layer).items():
            if not isinstance(value, list | dict):
                yield name, _state(value)
            elif not name.startswith("_forward"):
                yield name, list(map(_state, value.values() if isinstance(value, dict) else value))


def _state(value: object) -> object:
    """Something that changes when the value does, as far as that is quick to tell."""
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if isinstance(value, int | float | str | np.number):
        return value
    return id(value) if isinstance(value, Tensor) else None


def _needed(operations: list[Operation], outputs: list[Slot | None]) -> list[Operation]:
    """Drop the operations that nothing depends on."""
    wanted, kept = set(outputs), []
    for operation in reversed(operations):
        function = operation.function
        # Batch norms update their running statistics without declaring it.
        acts = function._schema.is_mutable or operation.random or "batch_norm" in function.name()
        if acts or any(slot in wanted for slot in operation.results if slot):
            wanted.update(operation.reads)
            kept.append(operation)
    return kept[::-1]
