"""Write a pass down once for each set of shapes, so that it runs with no Python between steps."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np
import torch

from covey.training.convolution.instructions import calling, moving
from covey.training.convolution.instructions.tiles import DENSE, LANEWISE, best_tile, contract
from covey.training.convolution.views import View, offsets, packed
from covey.training.kernels.axes import merged
from covey.training.kernels.vectors import BYTES

Layout = tuple[tuple[int, ...], tuple[int, ...]]
"""A tensor's shape and strides."""
Operand = View | np.ndarray

_ANYWHERE, _SCRATCH = range(2)
_DEPTH = 128  # of a sum in one pass, so that the vectors in use stay in the nearest cache


class Program:
    """Instructions for `calling`. Declare each given tensor, then each result."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.lanes, self._dtype = BYTES // dtype.itemsize, dtype
        self._floats = np.dtype(f"f{dtype.itemsize}")
        self._memories, self._scratch = _SCRATCH, 0
        self._results: list[Layout] = []
        self._lines: list[list[tuple[int, int]]] = []
        self._constants: list[np.ndarray] = []
        self._table = np.empty(0)

    def given(self, layout: Layout, names: str) -> View:
        """The next tensor that `run` is given. Axes that it lacks have a size of 1."""
        self._memories += 1
        sizes, strides = (dict(zip(names, each, strict=True)) for each in layout)
        return View(self._memories, 0, sizes, strides)

    def result(self, sizes: dict[str, int], order: str, dropped: str = "") -> View:
        """The next tensor that `run` makes. It lacks the dropped axes, whose size is 1."""
        strides = packed(order, sizes)[0]
        shown = [name for name in sizes if name not in dropped]
        self._results.append(
            (tuple(map(sizes.__getitem__, shown)), tuple(map(strides.__getitem__, shown)))
        )
        self._memories += 1
        return View(self._memories, 0, sizes, strides)

    def room(self, order: str, sizes: dict[str, int], whole: bool = True) -> View:
        """Scratch memory, with the last axis in whole vectors. Any spare lanes are zero."""
        strides, count = packed(order, sizes, self.lanes if whole else 1)
        view = View(_SCRATCH, self._scratch, {name: sizes[name] for name in order}, strides)
        self._scratch += count + -count % self.lanes
        if count != prod(view.sizes.values()):
            self.zero(view)
        return view

    def filled(self, count: int, value: float) -> np.ndarray:
        """A constant vector."""
        return np.full(count, value, self._floats)

    def emit(
        self,
        function: calling.Instruction,
        floats: Sequence[Operand],
        numbers: Sequence[int],
        tables: Sequence[Operand] = (),
        real: float = 0.0,
    ) -> None:
        """Add an instruction. Tables hold integers."""
        head = calling.address(function, self._dtype.itemsize), np.float64(real).view(np.int64)
        line = [(_ANYWHERE, int(it)) for it in head]
        for operands, end in ((floats, calling.TABLES), (tables, calling.NUMBERS)):
            for operand in operands:
                if isinstance(operand, View):
                    size = 1 if operand.of_bytes else self._dtype.itemsize
                    line.append((operand.memory, operand.offset * size))
                else:
                    self._constants.append(operand)
                    line.append((_ANYWHERE, operand.ctypes.data))
            line += [(_ANYWHERE, 0)] * (end - len(line))
        line += [(_ANYWHERE, number) for number in numbers]
        self._lines.append(line + [(_ANYWHERE, 0)] * (calling.WIDTH - len(line)))

    def zero(self, view: View) -> None:
        """Clear a view that is one block, with its spare lanes."""
        self.emit(moving.zero, [view], [max(n * view.strides[k] for k, n in view.sizes.items())])

    def copy(self, target: View, source: View) -> None:
        """Copy in runs, or by transposing squares if the innermost axes differ."""
        axes = merged((source.sizes[k], source.strides[k], target.strides[k]) for k in target.order)
        last = axes.pop() if axes else (1, 1, 1)
        across = next((axis for axis in axes if axis[1] == 1 == last[2] != last[1]), None)
        if across:
            axes.remove(across)
        outer = offsets(*axes)
        if across:
            numbers = [len(outer), last[0], across[0], last[1], across[2]]
            self.emit(moving.turn, [source, target], numbers, [outer])
        else:
            self.emit(moving.move, [source, target], [len(outer), *last], [outer])

    def contract(self, a: View, b: View, out: View, along: str, add: bool = False) -> None:
        """Set `out` to the products of `a` and `b`, summed over the axes that they share.

        Vectors lie `along` an axis of `b`. If `a` has that too, their lanes are kept apart, in a
        last axis of `out`. An axis that all three have is not summed over.
        """
        apart = [name for name in a.sizes if name in b.sizes and name in out.sizes]
        tables = [self.pairs(*it, along, apart) for it in ((a, out), (b, out), (a, b))]
        rows, columns, depth = map(len, tables)
        lanewise = along in a.sizes
        tile = LANEWISE if lanewise else best_tile(DENSE, columns)
        passes = -(-depth * (1 + lanewise) // _DEPTH)
        numbers = [rows, columns, depth, *tile, -(-depth // passes), lanewise, add]
        for indices in np.ndindex(*(a.sizes[name] for name in apart)):
            spans = {name: range(at, at + 1) for name, at in zip(apart, indices, strict=True)}
            self.emit(contract, [it.part(**spans) for it in (a, b, out)], numbers, tables)

    def pairs(self, one: View, other: View, along: str, without: Collection[str]) -> np.ndarray:
        """The offsets in both views, over the axes that they share, by vectors `along` one."""
        axes = (
            (-(-other.sizes[k] // self.lanes), self.lanes, self.lanes)
            if k == along
            else (other.sizes[k], one.strides[k], other.strides[k])
            for k in other.order
            if k in one.sizes and k not in without
        )
        return offsets(*merged(axes))

    def finished(self) -> "Program":
        """Itself, ready to run."""
        self._table, self._lines = np.array(self._lines, np.int64), []
        return self

    def run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """The results, for tensors that lie as was declared."""
        results = [
            torch.empty_strided(*it, dtype=self._dtype, device="cpu") for it in self._results
        ]
        scratch = np.empty(self._scratch + self.lanes, self._floats)
        addresses = [0, scratch.ctypes.data, *[it.data_ptr() for it in (*tensors, *results)]]
        calling.run(self._table, np.array(addresses, np.int64), np.empty(calling.WIDTH, np.int64))
        return results
