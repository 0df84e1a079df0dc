"""One client's recorded step as tables of instructions, with calls to torch between them.

Every tensor keeps the strides that it was recorded with, so a view costs nothing, and a write
through one lands where it should.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from covey.training.native import machine
from covey.training.native.assembler import Assembler, Instruction
from covey.training.native.lowering import lower
from covey.training.recording.operations import Operation, Slot, Tape, Unrepeatable
from covey.training.recurrent.operation import RECURRENCE, launcher
from covey.training.streams import Streams

_ALIGNMENT = 64
_STAY = np.zeros(0, np.int64)


@dataclass
class _Part:
    """Instructions, then a call unless this is the last part."""

    instructions: list[Instruction] = field(default_factory=list)
    call: Operation | None = None
    made: list[tuple[int, Slot]] = field(default_factory=list)
    """The call's results that are new memory, with their places among its results."""
    frees: list[int] = field(default_factory=list)
    direct: Callable[[np.ndarray], None] | None = None
    """The call as a function of the base addresses, if it can do without torch."""
    table: np.ndarray = field(init=False)
    draws: bool = field(init=False)


class Stack:
    """Tensors with a leading axis of clients, and the address of each one's row for each client."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = tensors
        apart = [tensor.stride(0) * tensor.itemsize for tensor in tensors]
        self.addresses = np.outer(np.arange(len(tensors[0])), apart)
        self.addresses += [tensor.data_ptr() for tensor in tensors]


class Routine:
    """Runs a tape whose first inputs are *fed* afresh to each step, and whose others are *held*.

    Args:
        fed: The bytes of each fed input.
        arena: Memory for intermediate values, which routines share if it is large enough.
    """

    def __init__(
        self, tape: Tape, code: Assembler, fed: Sequence[int], arena: torch.Tensor
    ) -> None:
        self._advances, self._stream = np.array(fed, np.int64), code.stream
        self._parts, self.footprint = _parts(tape, code), tape.footprint
        self.length = sum(len(part.instructions) for part in self._parts)
        self.calls = [part.call for part in self._parts if part.call]
        numbers = torch.tensor([*code.numbers, 0], dtype=torch.float64).to(code.dtype)
        self._like = numbers.numpy()
        self._fixed = tape.outside | {code.pool: numbers}
        made = {slot.memory for part in self._parts for _, slot in part.made}
        placed = {*range(tape.inputs), *self._fixed, *made, code.stream}
        kept = {slot.memory for slot in tape.outputs if slot}
        offsets, size = _plan(self._parts, code.memories, placed, kept)
        self.arena = arena if size <= len(arena) else torch.empty(size, dtype=torch.uint8)

        self._bases = np.zeros(len(code.memories), np.int64)
        for memory, offset in offsets.items():
            self._bases[memory] = self.arena.data_ptr() + offset
        for memory, tensor in self._fixed.items():
            self._bases[memory] = tensor.data_ptr()
        self._views: dict[Slot, torch.Tensor] = {}
        for slot in [*(slot for call in self.calls for slot in call.reads), *tape.outputs]:
            if slot and slot.memory in offsets:
                self._views[slot] = self._view(slot, self.arena.view(slot.dtype))
        last_use = {n: part for part in self._parts for used in _uses(part) for n in used}
        for memory in made - kept:
            last_use[memory].frees.append(memory)
        for part in self._parts:
            lines = [instruction.line() for instruction in part.instructions]
            part.table = np.array(lines, np.int64).reshape(-1, machine.WIDTH)
            part.draws = any(it.kind == machine.MASKS for it in part.instructions)
            part.instructions = []

    def run(
        self, fed: Sequence[torch.Tensor], held: Stack, client: int, steps: int, streams: Streams
    ) -> Callable[[Slot], torch.Tensor]:
        """Take so many steps for one client. What is returned gives the last one's outputs."""
        sizes = zip(fed, self._advances.tolist(), strict=True)
        if not all(it.is_contiguous() and it.nbytes == steps * size for it, size in sizes):
            raise RuntimeError("The batch differs in shape from those of the other clients.")
        self._bases[: len(fed)] = [tensor.data_ptr() for tensor in fed]
        self._bases[len(fed) : len(fed) + len(held.tensors)] = held.addresses[client]
        owners = dict(enumerate([*fed, *held.tensors])) | self._fixed

        def view(slot: Slot) -> torch.Tensor:
            known = self._views.get(slot)
            return self._view(slot, owners[slot.memory]) if known is None else known

        if not self.calls:
            self._execute(self._parts[0], streams, client, self._advances, steps)
            return view
        with torch.enable_grad():  # fused recurrent layers keep what their backward needs only so
            for _ in range(steps):
                for part in self._parts:
                    if len(part.table):
                        self._execute(part, streams, client, _STAY, 1)
                    if part.direct:
                        part.direct(self._bases)
                    elif call := part.call:
                        if call.random:
                            streams.use(client)
                        self._adopt(part, call.function._op(**call.bound(view)), owners)
                    for memory in part.frees:
                        del owners[memory]
                self._bases[: len(fed)] += self._advances
        return view

    def _execute(
        self, part: _Part, streams: Streams, client: int, advances: np.ndarray, repeats: int
    ) -> None:
        if part.draws:
            self._bases[self._stream] = streams.paused(client).data_ptr()
        if not machine.run(part.table, self._bases, advances, repeats, self._like):
            raise IndexError("An index, such as a token or a label, is out of range.")

    def _adopt(self, part: _Part, result: Any, owners: dict[int, torch.Tensor]) -> None:
        results = result if isinstance(result, tuple | list) else (result,)
        for place, slot in part.made:
            owners[slot.memory] = tensor = results[place]
            if not slot.describes(tensor):
                raise RuntimeError(f"{part.call} gave a result of another shape than before.")
            self._bases[slot.memory] = tensor.data_ptr()

    def _view(self, slot: Slot, owner: torch.Tensor) -> torch.Tensor:
        moved = (self._bases.item(slot.memory) - owner.data_ptr()) // owner.itemsize
        return owner.as_strided(
            slot.shape, slot.strides, int(owner.storage_offset()) + moved + slot.offset
        )


def _parts(tape: Tape, code: Assembler) -> list[_Part]:
    if not tape.separate:
        raise Unrepeatable("its inputs share memory, or some memory holds two types")
    parts = [_Part()]
    for operation in tape.operations:
        if any(slot.memory in tape.outside for slot in operation.writes):
            raise Unrepeatable("it changes a tensor outside its state_dict")
        known, made = {slot.memory for slot in operation.reads}, []
        for place, slot in enumerate(operation.results):
            if slot and slot.memory not in known:
                known.add(slot.memory)
                made.append((place, slot))
        if not (made or operation.writes) or torch.Tag.inplace_view in operation.function.tags:
            continue
        if (instructions := lower(operation, code)) is None:
            numbers = (it for it in operation.arguments.values() if isinstance(it, float))
            if not code.variables.keys().isdisjoint(numbers):
                raise Unrepeatable("torch would be given a stand-in for a rate")
            parts[-1].call, parts[-1].made = operation, made
            parts[-1].direct = _recurrence(operation) if operation.function is RECURRENCE else None
            parts.append(_Part())
        else:
            parts[-1].instructions += instructions
    return parts


def _recurrence(call: Operation) -> Callable[[np.ndarray], None]:
    slots, named = call.reads, call.arguments
    strides = [(0, *slot.strides) for slot in slots]
    launch = launcher(named["back"], named["sizes"], slots[0].dtype, strides, 1)
    memories, offsets = np.array([(it.memory, it.offset * it.dtype.itemsize) for it in slots]).T
    return lambda bases: launch((bases[memories] + offsets).tolist())


def _uses(part: _Part) -> Iterable[list[int]]:
    """The memories that each of the part's instructions touches, and then its call."""
    for instruction in part.instructions:
        yield [operand.memory for operand in instruction.operands]
    if part.call:
        yield [slot.memory for slot in (*part.call.reads, *(slot for _, slot in part.made))]


def _plan(
    parts: Sequence[_Part], sizes: Sequence[int], placed: set[int], kept: set[int]
) -> tuple[dict[int, int], int]:
    """An offset in the arena for each other memory, and the arena's size.

    The block of the same size that fell free last is used again, as it is still in the cache.
    """
    uses = [sorted(set(used) - placed) for part in parts for used in _uses(part)]
    last = {memory: number for number, used in enumerate(uses) for memory in used}
    offsets: dict[int, int] = {}
    free: dict[int, list[int]] = {}
    end = 0
    for number, used in enumerate(uses):
        for memory in used:
            if memory not in offsets and free.get(sizes[memory]):
                offsets[memory] = free[sizes[memory]].pop()
            elif memory not in offsets:
                offsets[memory], end = end, end + sizes[memory] + -sizes[memory] % _ALIGNMENT
        for memory in used:
            if last[memory] == number and memory not in kept:
                free.setdefault(sizes[memory], []).append(offsets[memory])
    return offsets, end
