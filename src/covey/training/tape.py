"""Record one training step, forward and backward, as a flat list of ATen operations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from covey.randomness import global_states

aten = torch.ops.aten

_READS_VALUES = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}


class Unrepeatable(Exception):
    """The step cannot be replayed on other data, or is too large for that to pay."""


@dataclass(frozen=True)
class Slot:
    """A tensor of the recorded step."""

    number: int
    shape: torch.Size
    dtype: torch.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


@dataclass(frozen=True)
class Operation:
    """One call, with slots in place of tensors, and its arguments by name."""

    function: Any
    arguments: dict[str, Any]
    results: list[Slot | None]

    def reads(self) -> list[Slot]:
        """The slots among the arguments."""
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Slot)]

    @property
    def random(self) -> bool:
        """Whether it draws random numbers. Attention does so only with dropout."""
        seeded = torch.Tag.nondeterministic_seeded in self.function.tags
        return seeded and self.arguments.get("dropout_p", 1) != 0


@dataclass(frozen=True)
class Tape:
    """A recorded step. `inputs` are slots 0, 1, and so on."""

    operations: list[Operation]
    constants: dict[int, torch.Tensor]
    outputs: list[Slot | None]
    slots: int
    footprint: int
    """The bytes of all the tensors that the step makes."""


def record(
    step: Callable[[], Sequence[torch.Tensor | None]],
    inputs: Sequence[torch.Tensor],
    module: nn.Module,
    most_bytes: int,
) -> Tape:
    """Run `step` and return what it did, or raise `Unrepeatable`.

    A tape holds only tensor operations. So a step is refused if it reads a tensor's values in
    Python, draws from Python's or NumPy's generators, or changes an attribute of the module.
    """
    recorder = _Recorder(inputs, most_bytes)
    before = global_states(), list(_attributes(module))
    with _NoPeeking(), recorder:
        results = step()
    if before != (global_states(), list(_attributes(module))):
        raise Unrepeatable("it keeps state in Python")
    outputs = [None if result is None else recorder.slot(result) for result in results]
    operations = _needed(recorder.operations, outputs)
    return Tape(operations, recorder.constants, outputs, len(recorder.kept), recorder.footprint)


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor], most_bytes: int) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.constants: dict[int, torch.Tensor] = {}
        self.kept: list[torch.Tensor] = []  # so that no id is used twice
        self.footprint, self._most_bytes = 0, most_bytes
        self._slots: dict[int, Slot] = {}
        for tensor in inputs:
            self._new_slot(tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes a second

    def slot(self, tensor: torch.Tensor) -> Slot:
        """The slot of a tensor. One that came from nowhere is a constant."""
        if id(tensor) not in self._slots:
            self.constants[self._new_slot(tensor).number] = tensor.detach()
        return self._slots[id(tensor)]

    def _new_slot(self, tensor: torch.Tensor) -> Slot:
        if tensor.layout != torch.strided:
            raise Unrepeatable("it uses sparse tensors")
        self._slots[id(tensor)] = slot = Slot(len(self.kept), tensor.shape, tensor.dtype)
        self.kept.append(tensor)
        return slot

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _depends_on_values(func, args):
            raise Unrepeatable(f"{func} depends on the data")
        schema = func._schema
        named = {a.name: a.default_value for a in schema.arguments if a.name == "dropout_p"}
        named |= dict(zip((a.name for a in schema.arguments), args, strict=False)) | (kwargs or {})
        arguments = tree_map_only(torch.Tensor, self.slot, named)
        target = arguments.get("self")
        if schema.is_mutable and isinstance(target, Slot) and target.number in self.constants:
            raise Unrepeatable("it changes a tensor outside its state_dict")

        result = func(*args, **(kwargs or {}))
        leaves = list(result) if isinstance(result, tuple | list) else [result]
        if not all(leaf is None or isinstance(leaf, torch.Tensor) for leaf in leaves):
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
        if func in _READS_VALUES:
            raise Unrepeatable("it reads a tensor in Python")
        return func(*args, **(kwargs or {}))


def _depends_on_values(func: Any, args: Any) -> bool:
    if func is aten.index.Tensor:
        return any(index is not None and index.dtype != torch.int64 for index in args[1])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags))


def _attributes(module: nn.Module) -> Iterator[object]:
    for layer in module.modules():
        for name, value in (vars(layer) | layer._buffers).items():
            if isinstance(value, int | float | str):
                yield name, value
            elif isinstance(value, list | dict) and not name.startswith("_forward"):
                yield name, len(value)
            elif isinstance(value, torch.Tensor):
                yield name, id(value)


def _needed(operations: list[Operation], outputs: list[Slot | None]) -> list[Operation]:
    """Drop the operations that nothing depends on."""
    wanted, kept = set(outputs), []
    for operation in reversed(operations):
        function = operation.function
        # Batch norms update their running statistics without declaring it.
        acts = function._schema.is_mutable or operation.random or "batch_norm" in str(function)
        if acts or any(slot in wanted for slot in operation.results if slot):
            wanted.update(operation.reads())
            kept.append(operation)
    return kept[::-1]
