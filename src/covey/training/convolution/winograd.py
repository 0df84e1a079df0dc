"""A 3 by 3 convolution in 16 products for each 2 by 2 tile of the maps, in place of 36.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". A tile is
`A (G w Gᵀ ⊙ B x Bᵀ) Aᵀ`, and its gradients go back through the transposes. The axes `u` and `v`
are those of the transformed square.
"""

from functools import cached_property, reduce
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from covey.training.convolution.direct import Convolution
from covey.training.convolution.forms import Form
from covey.training.convolution.views import View, packed
from covey.training.kernels.loops import INDEX
from covey.training.kernels.vectors import Emitter, emitted

_B = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_A = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_MATRICES = (_B, _G, _A, _B.T, _G.T, _A.T)
_INPUT, _WEIGHT, _MAPS, _OF_INPUT, _OF_WEIGHT, _OF_MAPS = range(6)

_FEWEST_CHANNELS, _FEWEST_TILES = 16, 64  # to repay transforming the maps, and the weights
_MOST_FILTERS = 256 * 256  # beyond which the transformed weights fall out of the caches


def suits(form: Form, weight: View, maps: dict[str, int], lanes: int) -> bool:
    """Whether a convolution can go this way, and gains by it."""
    sizes = weight.sizes
    return (
        (sizes["i"], sizes["j"], *form.stride, *form.dilation) == (3, 3, 1, 1, 1, 1)
        and all(sizes[name] >= _FEWEST_CHANNELS and sizes[name] % lanes == 0 for name in "co")
        and sizes["c"] * sizes["o"] <= _MOST_FILTERS
        and maps["h"] % 2 == maps["w"] % 2 == 0
        and maps["n"] * maps["h"] * maps["w"] >= 4 * _FEWEST_TILES
    )


class Winograd(Convolution):
    """Its vectors lie along the channels."""

    def forward(self, samples: range, maps: View) -> None:
        """Fill in the maps of these samples."""
        inputs, outputs = self._squares("c", maps), self._squares("o", maps)
        self._transform(_INPUT, _tiled(self._input(samples), maps), inputs)
        self._program.contract(inputs, self._for_outputs, outputs, "o")
        self._transform(_MAPS, outputs, _tiled(maps, maps))

    def backward(self, samples: range, above: View, of_x: View | None, of_weight: bool) -> None:
        """From the gradients of these samples' maps."""
        inputs, outputs = self._squares("c", above), self._squares("o", above)
        self._transform(_OF_MAPS, _tiled(above, above), outputs)
        if of_weight:
            self._transform(_INPUT, _tiled(self._input(samples), above), inputs)
            self._program.contract(inputs, outputs, self._of_squares, "o", add=self._begun)
            self._begun = True
        if of_x:
            self._program.contract(outputs, self._for_inputs, inputs, "c")
            self._transform(_OF_INPUT, inputs, _tiled(self._cleared(samples), above))
            self._unpad(samples, of_x)

    def finish(self, of_weight: View) -> None:
        """Write out the weight's gradient."""
        if not self.can_skim:
            self._transform(_OF_WEIGHT, self._of_squares, self._sums)
        super().finish(of_weight)

    def _transform(self, kind: int, source: View, target: View) -> None:
        """One view has `u` and `v`, which the other has as `i` and `j`."""
        steps = [it.strides[k] for it in (source, target) for k in "ijuv" if k in it.strides]
        along = (source if "u" in source.sizes else target).order[-1]
        table = self._program.pairs(source, target, along, without="ijuv")
        self._program.emit(transform, [source, target], [len(table), kind, *steps], [table])

    def _squares(self, channels: str, maps: View) -> View:
        """Scratch for the transformed tiles of a chunk."""
        sizes = {"n": self._padded["n"], "h": maps.sizes["h"] // 2, "w": maps.sizes["w"] // 2}
        if channels not in self._rooms:
            self._rooms[channels] = self._planes(sizes | {channels: self._weight.sizes[channels]})
        return self._rooms[channels].part(n=range(maps.sizes["n"]))

    def _planes(self, sizes: dict[str, int]) -> View:
        """A block for each `u` and `v`. A power of two apart, they would evict each other."""
        strides, count = packed("".join(sizes), sizes)
        room = self._program.room("uvl", {"u": 4, "v": 4, "l": count + self._program.lanes})
        square = {name: room.strides[name] for name in "uv"}
        return room._replace(sizes={"u": 4, "v": 4} | sizes, strides=square | strides)

    def _transformed(self, filters: View, order: str) -> View:
        squares = self._planes({name: filters.sizes[name] for name in order})
        self._transform(_WEIGHT, filters, squares)
        return squares

    @cached_property
    def _rooms(self) -> dict[str, View]:
        return {}

    @cached_property
    def _for_outputs(self) -> View:
        return self._transformed(self._outputs_last, "co")

    @cached_property
    def _for_inputs(self) -> View:
        return self._transformed(self._inputs_last, "oc")

    @cached_property
    def _of_squares(self) -> View:
        return self._planes({name: self._weight.sizes[name] for name in "co"})


def _tiled(view: View, maps: View) -> View:
    """At every other pixel of the maps, with `i` and `j` to go on from there."""
    sizes = view.sizes | {name: maps.sizes[name] // 2 for name in "hw"}
    row, column = view.strides["h"], view.strides["w"]
    strides = view.strides | {"h": 2 * row, "w": 2 * column, "i": row, "j": column}
    return view._replace(sizes=sizes, strides=strides)


def transform(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """An instruction for `calling`: multiply squares of vectors by a matrix, on both sides."""
    table, kind = tables[0], numbers[1]
    down, across, target_down, target_across = numbers[2], numbers[3], numbers[4], numbers[5]
    for number in range(numbers[0]):
        source, target = floats[0] + table[2 * number], floats[1] + table[2 * number + 1]
        _square(kind, source, down, across, target, target_down, target_across)


@intrinsic
def _square(
    _: Any, kind: Any, a: Any, a_down: Any, a_across: Any, b: Any, b_down: Any, b_across: Any
) -> Any:
    def emit(code: Emitter, kind: Any, *operands: Any) -> None:
        for number in range(len(_MATRICES)):
            with code.builder.if_then(code.builder.icmp_signed("==", kind, INDEX(number))):
                _emit_square(code, number, operands[:3], operands[3:])

    n = types.intp
    return emitted(types.none(n, a, n, n, b, n, n), emit)


def _emit_square(code: Emitter, kind: int, source: Any, target: Any) -> None:
    builder, matrix = code.builder, _MATRICES[kind]

    def place(operand: Any, i: int, j: int) -> tuple[Any, Any]:
        memory, down, across = operand
        return memory, builder.add(builder.mul(down, INDEX(i)), builder.mul(across, INDEX(j)))

    def mixed(shares: Any, vectors: Any) -> Any:
        terms = [
            builder.fmul(code.llvm(float(s)), it)
            for s, it in zip(shares, vectors, strict=True)
            if s
        ]
        return reduce(builder.fadd, terms)

    sides = range(matrix.shape[1])
    columns = [[code.load(*place(source, i, j)) for i in sides] for j in sides]
    for i, left in enumerate(matrix):
        row = [mixed(left, column) for column in columns]
        for j, right in enumerate(matrix):
            value = mixed(right, row)
            if kind == _OF_INPUT:  # these squares overlap
                value = builder.fadd(value, code.load(*place(target, i, j)))
            code.store(*place(target, i, j), value)
