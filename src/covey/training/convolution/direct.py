"""The instructions of a convolution and its gradients, for a few samples at a time.

The axes are samples `n`, input and output channels `c` and `o`, the height `h` and width `w`, and
those of a filter, `i` and `j`.
"""

from functools import cached_property
from math import prod

import numpy as np

from covey.training.convolution.forms import Form
from covey.training.convolution.instructions import moving, sparse
from covey.training.convolution.instructions.tiles import SPARSE, best_tile
from covey.training.convolution.programs import Program
from covey.training.convolution.views import View, offsets

_SKIMMED = 2048  # channels times windows at once, so that their patches fit the nearest cache


class Convolution:
    """Takes parts of a batch, of at most `chunk` samples, whose scratch stays in the cache.

    Vectors lie `along` the output channels, or the samples. Maps have that axis last.
    """

    def __init__(
        self, program: Program, form: Form, x: View, weight: View, along: str, chunk: int
    ) -> None:
        self._program, self._form, self._x, self._weight = program, form, x, weight
        self._along, self._full = along, x.sizes["c"] % program.lanes == 0
        self._order = "chwn" if along == "n" else "nhwc"
        top, left = form.padding
        height, width = x.sizes["h"], x.sizes["w"]
        self._padded = x.sizes | {"n": chunk, "h": height + 2 * top, "w": width + 2 * left}
        self._inside = {"h": range(top, top + height), "w": range(left, left + width)}
        self._begun = False

    @property
    def can_skim(self) -> bool:
        """Whether `skim` can run, and has a quarter of the work or less."""
        form = self._form
        suits = self._full and self._along == "o" and not form.norm and form.slope in (0, 1)
        return suits and prod(form.window) >= 4

    def forward(self, samples: range, maps: View) -> None:
        """Fill in the maps of these samples."""
        patches = self._patches(self._input(samples), maps)
        operands = (self._weight, patches) if self._along == "n" else (patches, self._outputs_last)
        self._program.contract(*operands, maps, self._along)

    def backward(self, samples: range, above: View, of_x: View | None, of_weight: bool) -> None:
        """From the gradients of these samples' maps."""
        program, by_sample = self._program, self._along == "n"
        if of_weight:
            patches = self._patches(self._input(samples), above)
            operands = (above, patches) if by_sample else (patches, above)
            program.contract(*operands, self._sums, self._along, add=self._begun)
            self._begun = True
        if of_x:
            patches = self._patches(self._cleared(samples), above)
            operands = (self._weight, above) if by_sample else (above, self._inputs_last)
            program.contract(*operands, patches, self._order[-1], add=True)
            self._unpad(samples, of_x)

    def skim(
        self, samples: range, above: View, winners: View, sides: tuple[int, int], of_x: View | None
    ) -> None:
        """As `backward`, from the gradients of the pooled maps, for maps of these sides."""
        program, weight, x = self._program, self._inputs_last, self._input(samples)
        if not self._begun:
            self._sums, self._begun = program.room("oijc", weight.sizes), True
            program.zero(self._sums)
        steps = self._patches(x, above).strides
        rows, columns = np.divmod(self._form.windows(sides), sides[1])
        within = rows * steps["h"] + columns * steps["w"]
        corners = np.add.outer(np.arange(len(samples)) * steps["n"], within)
        window = [(weight.sizes[name], steps[name], weight.strides[name]) for name in "ij"]
        pairs = offsets(*window, (x.sizes["c"] // program.lanes, program.lanes, program.lanes))
        tables = [winners, corners, np.stack([pairs, pairs[:, ::-1]]), self._lists]
        numbers = [len(samples) * len(within), self._windows_at_once, prod(self._form.window)]
        numbers += [above.strides["w"], weight.sizes["o"], weight.strides["o"], len(pairs)]
        numbers += [best_tile(SPARSE, len(pairs))[1], of_x is not None]
        floats = [above, x, weight, self._sums, self._cleared(samples) if of_x else x]
        program.emit(sparse.skim, floats, numbers, tables, self._form.slope)
        if of_x:
            self._unpad(samples, of_x)

    def finish(self, of_weight: View) -> None:
        """Write out the weight's gradient."""
        if self._along == "n":
            count = prod(of_weight.sizes.values())
            self._program.emit(moving.add_lanes, [self._sums, of_weight], [count])
        else:
            self._program.copy(of_weight, self._sums)

    def _input(self, samples: range) -> View:
        """With its padding. Only vectors need it in any one order."""
        x, vectors = self._x.part(n=samples), self._along == "n" or self._full
        if self._form.padding == (0, 0) and not vectors:
            return x
        room = self._room.part(n=range(len(samples)))
        whole = x.sizes[self._order[-1]] % self._program.lanes == 0
        if self._form.padding == (0, 0) and whole and x.lies_like(room):
            return x._replace(strides=room.strides)
        self._program.copy(room.part(**self._inside), x)
        return room

    def _patches(self, x: View, maps: View) -> View:
        """The filter's window at each pixel of the maps."""
        sizes, strides, form = dict(x.sizes), dict(x.strides), self._form
        for side, tap, stride, dilation in zip("hw", "ij", form.stride, form.dilation, strict=True):
            sizes |= {side: maps.sizes[side], tap: self._weight.sizes[tap]}
            strides |= {side: x.strides[side] * stride, tap: x.strides[side] * dilation}
        return x._replace(sizes=sizes, strides=strides)

    def _cleared(self, samples: range) -> View:
        self._program.zero(self._of_room)
        return self._of_room.part(n=range(len(samples)))

    def _unpad(self, samples: range, of_x: View) -> None:
        inside = self._of_room.part(n=range(len(samples)), **self._inside)
        self._program.copy(of_x.part(n=samples), inside)

    def _filters(self, order: str) -> View:
        room = self._program.room(order, self._weight.sizes)
        if self._weight.sizes[order[-1]] % self._program.lanes == 0 and self._weight.lies_like(
            room
        ):
            return self._weight._replace(strides=room.strides)
        self._program.copy(room, self._weight)
        return room

    @cached_property
    def _room(self) -> View:
        vectors = self._along == "n" or self._full
        room = self._program.room(self._order if vectors else self._x.order, self._padded, vectors)
        if self._form.padding != (0, 0):
            self._program.zero(room)
        return room

    @cached_property
    def _of_room(self) -> View:
        return self._program.room(self._order, self._padded)

    @cached_property
    def _outputs_last(self) -> View:
        return self._filters(self._weight.order.replace("o", "") + "o")

    @cached_property
    def _inputs_last(self) -> View:
        return self._filters("oijc")

    @cached_property
    def _sums(self) -> View:
        program, weight = self._program, self._weight
        if self._along == "n":
            return program.room(weight.order + "l", weight.sizes | {"l": program.lanes})
        return program.room(weight.order.replace("o", "") + "o", weight.sizes)

    @property
    def _windows_at_once(self) -> int:
        return max(32, _SKIMMED // self._x.sizes["c"])

    @cached_property
    def _lists(self) -> View:
        sizes = self._weight.sizes["o"], prod(self._form.window), self._windows_at_once
        return self._program.room("l", {"l": 2 * sparse.list_memory(*sizes)}, whole=False)
