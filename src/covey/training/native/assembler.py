"""Fit loops over tensors of any shape and strides to the machine's instructions."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from covey.training.kernels.axes import merged
from covey.training.kernels.vectors import BYTES
from covey.training.native import machine
from covey.training.recording.operations import Slot

_TRANSPOSING = 8  # a value costs as much as so many multiplications in a product


class Unfit(Exception):
    """No instructions do this, so torch must."""


class Operand(NamedTuple):
    """Where a tensor lies, in elements, within a numbered block of memory."""

    memory: int
    offset: int
    strides: Sequence[int]
    itemsize: int


class Instruction(NamedTuple):
    """As `machine` describes it, but with only as many axes and operands as are used."""

    kind: int
    sizes: Sequence[int]
    operands: Sequence[Operand]
    extra: tuple[int, int] = (0, 0)

    def line(self) -> list[int]:
        """In the machine's own form. An operand that is not used stands still on the result."""
        lacking = [0] * (4 - len(self.sizes))
        line = [self.kind, *[1] * len(lacking), *self.sizes, *self.extra]
        for memory, offset, strides, size in self.operands:
            first, second, row, step = *lacking, *strides
            line += (memory, offset * size, first * size, second * size, row, step)
        return line + [*line[7:9], 0, 0, 0, 0] * (4 - len(self.operands))


class Assembler:
    """Collects the instructions for floats of one type, with the memory and numbers they need.

    Attributes:
        memories: The bytes of each block, which grow by those for intermediate values.
        numbers: The constants, which go in the block numbered `pool`.
        variables: Numbers that stand for a value that is read when the instructions run.
    """

    def __init__(self, memories: Sequence[int], dtype: torch.dtype) -> None:
        self.memories, self.dtype = [*memories, 0, 0], dtype
        self.pool, self.stream = len(memories), len(memories) + 1
        self.numbers: list[float] = []
        self.variables: dict[float, Operand] = {}
        self.instructions: list[Instruction] = []

    def operand(self, value: Slot | float, shape: Sequence[int], index: bool = False) -> Operand:
        """A tensor or a number, broadcast to a shape."""
        if isinstance(value, Slot):
            if value.dtype != (torch.int64 if index else self.dtype) or 0 in value.shape:
                raise Unfit
            own = [s if n > 1 else 0 for n, s in zip(value.shape, value.strides, strict=True)]
            strides = [0] * (len(shape) - len(own)) + own
            return Operand(value.memory, value.offset, strides, value.dtype.itemsize)
        if value in self.variables:
            return self.variables[value]._replace(strides=[0] * len(shape))
        self.numbers.append(value)
        return Operand(self.pool, len(self.numbers) - 1, [0] * len(shape), self.dtype.itemsize)

    def emit(self, kind: int, sizes: Sequence[int], *operands: Operand, **extra: int) -> None:
        """Add one instruction."""
        if len(sizes) > 4:
            raise Unfit
        numbers = extra.get("number", 0), extra.get("stride", 0)
        self.instructions.append(Instruction(kind, sizes, operands, numbers))

    def map(self, kind: int, shape: Sequence[int], *operands: Operand) -> None:
        """Work out each element of the first operand from those of the others."""
        sizes, (out, *inputs) = simplified(shape, operands)
        if kind == machine.COPY and not (out.strides[-1] == 1 >= inputs[0].strides[-1]):
            self._rearrange(sizes, out, inputs[0])
        elif kind >= machine.MOVE:
            self.emit(kind, sizes, out, *inputs)
        elif out.strides[-1] == 1:
            dense = [it if it.strides[-1] <= 1 else self._dense(sizes, it) for it in inputs]
            self.emit(kind, sizes, out, *dense)
        else:
            self._singly(kind, sizes, out, *inputs)

    def reduce(self, summing: bool, shape: Sequence[int], out: Operand, source: Operand) -> None:
        """Add to the result, or raise it to the highest, along the axes where its stride is 0."""
        sizes, (source, out) = simplified(shape, (source, out))
        kind = machine.ADD if summing else machine.MAX
        if (source.strides[-1], out.strides[-1]) == (1, 0):
            self.emit(machine.ROW_SUM if summing else machine.ROW_MAX, sizes, out, source)
        elif (source.strides[-1], out.strides[-1]) == (1, 1):
            self.emit(kind, sizes, out, out, source)
        else:
            self._singly(kind, sizes, out, out, source)

    def multiply(self, sizes: Sequence[int], out: Operand, a: Operand, b: Operand) -> None:
        """`out = a @ b`, for sizes of a batch, rows, depth and columns.

        The machine runs along `b`'s rows. If they are strided, as a dense layer's are, either `b`
        is transposed first, or the whole product is.
        """
        batch, rows, depth, columns = sizes
        if out.strides[2] > 1:
            raise Unfit
        if b.strides[2] != 1 and columns > 1:
            lanes = BYTES // self.dtype.itemsize
            straight = depth * (rows * (columns + -columns % lanes) + _TRANSPOSING * columns)
            # Rows of a single vector keep too few sums in flight for the full rate.
            turned = depth * columns * (rows + -rows % lanes) * (1.5 if rows < 3 * lanes else 1)
            if turned + _TRANSPOSING * rows * (depth + columns) < straight:
                result = self._scratch((batch, columns, rows))
                left = self._dense((batch, depth, rows), _turned(a))
                self.multiply((batch, columns, depth, rows), result, _turned(b), left)
                return self.map(machine.COPY, (batch, rows, columns), out, _turned(result))
            b = self._dense((batch, depth, columns), b)
        return self.emit(machine.PRODUCT, (batch, rows, columns), out, a, b, number=depth)

    def _rearrange(self, sizes: Sequence[int], out: Operand, source: Operand) -> None:
        if out.strides[-1] != 1 or 1 not in source.strides:
            return self.emit(machine.MOVE, sizes, out, source)
        order = sorted(range(len(sizes) - 1), key=lambda axis: source.strides[axis] == 1)
        order.append(len(sizes) - 1)
        moved = (it._replace(strides=[it.strides[n] for n in order]) for it in (out, source))
        return self.emit(machine.TRANSPOSE, [sizes[n] for n in order], *moved)

    def _singly(self, kind: int, sizes: Sequence[int], *operands: Operand) -> None:
        self.emit(kind, [*sizes, 1], *(it._replace(strides=[*it.strides, 0]) for it in operands))

    def _dense(self, shape: Sequence[int], source: Operand) -> Operand:
        self.map(machine.COPY, shape, copy := self._scratch(shape), source)
        return copy

    def _scratch(self, shape: Sequence[int]) -> Operand:
        strides = [1]
        for size in reversed(shape):
            strides.insert(0, strides[0] * size)
        self.memories.append(strides[0] * self.dtype.itemsize)
        return Operand(len(self.memories) - 1, 0, strides[1:], self.dtype.itemsize)


def simplified(
    shape: Sequence[int], operands: Sequence[Operand]
) -> tuple[list[int], list[Operand]]:
    """The fewest axes that visit the same elements, in the order that the first operand's lie."""
    axes = zip(shape, *(it.strides for it in operands), strict=True)
    fewest = merged(sorted(axes, key=lambda axis: (axis[1:], axis[0]), reverse=True))
    sizes, *strides = zip(*fewest or [(1,) * (1 + len(operands))], strict=True)
    each = zip(operands, strides, strict=True)
    return list(sizes), [Operand(it.memory, it.offset, own, it.itemsize) for it, own in each]


def _turned(matrices: Operand) -> Operand:
    batch, row, column = matrices.strides
    return matrices._replace(strides=(batch, column, row))
