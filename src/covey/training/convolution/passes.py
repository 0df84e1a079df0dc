"""The programs of a block's forward and backward pass. `direct` names the axes."""

from functools import cached_property, lru_cache
from math import ceil, prod

import torch

from covey.training.convolution import winograd
from covey.training.convolution.direct import Convolution
from covey.training.convolution.forms import Form
from covey.training.convolution.instructions import norms, pooling
from covey.training.convolution.instructions.calling import Instruction
from covey.training.convolution.programs import Layout, Operand, Program
from covey.training.convolution.views import View, packed

_CHUNK = 1 << 16  # values of the maps at once, so that they stay in the second cache
_FEWEST_PIXELS = 288  # in a chunk, to repay a pass over the weights
_BETTER = 1.3  # the use of lanes that repays transposing the batch
_MOST_CHUNKS = 16  # so that a large batch's program is quick to write


class _Block:
    """What both passes agree on.

    Attributes:
        stages: The samples that go through the norm together, each cut into chunks.
        narrow: Whether the channels are so few that the order may depend on the batch's size.
        kept: The size of the tensor that takes the views `table`, `winners` and any `maps` to the
            backward pass.
    """

    def __init__(self, form: Form, dtype: torch.dtype, x: Layout, weight: Layout | None) -> None:
        self.form, self.program = form, (program := Program(dtype))
        self.dropped = "hi" if len(x[0]) == 3 else ""
        self.x = self.given(x, "nchw")
        self.weight = weight and self.given(weight, "ocij")
        samples, channels, *sides = self.x.sizes.values()
        if self.weight:
            channels, _, *kernel = self.weight.sizes.values()
            sides = list(form.needed(form.convolved(tuple(sides), tuple(kernel))))
        self.sides = sides[0], sides[1]
        self.sizes = dict(zip("nohw", (samples, channels, *sides), strict=True))
        self.pooled = self.sizes | dict(zip("hw", form.pooled(self.sides), strict=True))

        # Vectors lie along the channels, unless the samples fill them much better.
        used = [count / (count + -count % program.lanes) for count in (samples, channels)]
        self.order = "ohwn" if self.weight and used[0] > _BETTER * used[1] else "nhwo"
        self.narrow = _BETTER * used[1] < 1
        fewer = self.weight and winograd.suits(form, self.weight, self.sizes, program.lanes)
        room = _CHUNK // 4 if fewer else _CHUNK  # as its transforms are four times the size
        fit = max(room // (channels * prod(sides)), ceil(_FEWEST_PIXELS / prod(sides)))
        self.chunk = ceil(samples / min(ceil(samples / fit), _MOST_CHUNKS))
        if self.order != "nhwo":
            self.chunk = samples
        self.stage = samples if form.norm == "batch" else self.chunk
        self.stages = _cut(range(samples), self.stage)
        self.convolution = self.weight and (winograd.Winograd if fewer else Convolution)(
            program, form, self.x, self.weight, self.order[-1], self.chunk
        )

        self.kept = 0
        self.table = self._keep(self.order.replace("hw", "t"), self.terms)
        self.maps = self._keep(self.order, self.sizes) if self.weight and form.norm else None
        strides, count = packed(self.order, self.pooled, program.lanes)
        self.winners = View(0, self.kept * dtype.itemsize, self.pooled, strides, of_bytes=True)
        self.kept += ceil(count / dtype.itemsize)

    @property
    def terms(self) -> dict[str, int]:
        """The sizes of a table."""
        return {"n": self.sizes["n"], "o": self.sizes["o"], "t": norms.TERMS}

    def given(self, layout: Layout, names: str) -> View:
        """The next tensor that is given. A sequence becomes an image of one row."""
        shape, strides = layout
        if self.dropped:
            shape, strides = (
                (*shape[:2], 1, shape[2]),
                (*strides[:2], shape[2] * strides[2], strides[2]),
            )
        return self.program.given((shape, strides), names)

    def vector(self, layout: Layout) -> View:
        """The next tensor that is given, which has a number for each channel, with no gaps."""
        given, room = self.program.given(layout, "o"), self.program.room("o", self.sizes, False)
        self.program.copy(room, given)
        return room

    def place(self, kept: View) -> None:
        """Say where the kept tensor is."""
        self.table = self.table._replace(memory=kept.memory)
        self.winners = self.winners._replace(memory=kept.memory)
        self.maps = self.maps and self.maps._replace(memory=kept.memory)

    def room(self, sizes: dict[str, int], samples: int) -> View:
        """Scratch for so many samples' maps."""
        return self.program.room(self.order, sizes | {"n": samples})

    def in_order(self, view: View, room: View) -> View:
        """The view itself if the kernels can take it, or else its place in the room."""
        fits = view.sizes[self.order[-1]] % self.program.lanes == 0 and view.lies_like(room)
        return view._replace(strides=room.strides) if fits else room.part(n=range(view.sizes["n"]))

    def read(self, view: View, room: View) -> View:
        """The view's values, where the kernels can take them."""
        if (inner := self.in_order(view, room)).memory != view.memory:
            self.program.copy(inner, view)
        return inner

    def maps_of(self, stage: range) -> View:
        """Where a stage's maps are. With no convolution, they are the input."""
        if self.maps:
            return self.maps.part(n=stage)
        if self.weight:
            return self._room.part(n=range(len(stage)))
        return self.read(self.x.renamed("c", "o").part(n=stage), self._room)

    def over_maps(self, function: Instruction, samples: range, maps: View, *floats: View) -> None:
        """Add one of `pooling`'s instructions."""
        form, windows = self.form, self.form.windows(self.sides)
        planes = len(samples) if self.order == "nhwo" else self.sizes["o"]
        numbers = [planes, prod(self.sides), maps.strides["w"], *windows.shape]
        numbers += [bool(form.norm), form.tiles(self.sides)]
        tables: list[Operand] = [self.winners.part(n=samples), windows]
        self.program.emit(
            function, [maps, self.table.part(n=samples), *floats], numbers, tables, form.slope
        )

    def over_table(self, function: Instruction, stage: range, *floats: Operand) -> None:
        """Add one of `norms`'s instructions."""
        form, channels = self.form, self.sizes["o"]
        group = [1, channels // form.groups] if form.norm == "group" else [len(stage), 1]
        numbers = [len(stage), channels, *group, *(self.table.strides[name] for name in "not")]
        numbers += [prod(self.sides), form.norm in ("batch", "group")]
        self.program.emit(function, [self.table.part(n=stage), *floats], numbers, real=form.epsilon)

    @cached_property
    def _room(self) -> View:
        return self.room(self.sizes, self.stage)

    def _keep(self, order: str, sizes: dict[str, int]) -> View:
        strides, count = packed(order, sizes, self.program.lanes)
        self.kept += count
        return View(0, self.kept - count, sizes, strides)


@lru_cache(512)
def forward(form: Form, dtype: torch.dtype, *layouts: Layout | None) -> Program:
    """For the layouts of the tensors that `blocks.block` takes.

    It gives the result, a tensor for `backward`, and any mean and variance over the batch.
    """
    x, weight, *vectors = layouts
    assert x
    block = _Block(form, dtype, x, weight)
    program, channels = block.program, block.sizes["o"]
    floats: list[Operand] = []
    for layout, neutral in zip(vectors, (0, 1, 0, 0, 1), strict=True):
        floats.append(block.vector(layout) if layout else program.filled(channels, neutral))
    last = form.channels_last and not block.narrow  # for any batch, as it was in the trial
    y = program.result(block.pooled, "nhwo" if last else "nohw", block.dropped)
    block.place(program.result({"l": block.kept}, "l"))
    if form.norm == "batch":
        floats[3:] = [program.result({"o": channels}, "o") for _ in range(2)]
    elif form.norm == "group":
        floats[3:] = [program.room("o", block.sizes)] * 2

    program.zero(block.table)
    room = block.room(block.pooled, block.stage)
    for stage in block.stages:
        maps = block.maps_of(stage)
        for chunk in _cut(stage, block.chunk):
            own = maps.part(n=_within(chunk, stage))
            if block.convolution:
                block.convolution.forward(chunk, own)
            if form.norm in ("batch", "group"):
                block.over_maps(pooling.moments, chunk, own)
        block.over_table(norms.normalise, stage, *floats)
        pooled = block.in_order(y.part(n=stage), room)
        block.over_maps(pooling.pool, stage, maps, pooled)
        if pooled.memory != y.memory:
            program.copy(y.part(n=stage), pooled)
    return program.finished()


@lru_cache(512)
def backward(
    form: Form, dtype: torch.dtype, wanted: tuple[bool, ...], *layouts: Layout | None
) -> Program:
    """For the layouts of the input, the weight, the result's gradient and what `forward` kept.

    It gives those that are wanted of the gradients of the input, weight, bias, gain and shift.
    """
    x, weight, given, kept = layouts
    assert x and given and kept
    block = _Block(form, dtype, x, weight)
    program, convolution, channels = block.program, block.convolution, {"o": block.sizes["o"]}
    gradients = block.given(given, "nohw")
    block.place(program.given(kept, "l"))
    of_x, of_weight = (
        program.result(like.sizes, like.order, block.dropped) if like and want else None
        for like, want in zip((block.x, block.weight), wanted, strict=False)
    )
    vectors = [
        program.result(channels, "o") if it else program.room("o", channels) for it in wanted[2:]
    ]
    back = program.room(block.order.replace("hw", "t"), block.terms)
    for view in (back, *vectors):
        program.zero(view)

    room, of_maps = block.room(block.pooled, block.stage), block.room(block.sizes, block.chunk)
    for stage in block.stages:
        above = block.read(gradients.part(n=stage), room)
        maps = block.maps_of(stage) if form.norm else of_maps  # only a norm reads them
        block.over_maps(pooling.weigh, stage, maps, back.part(n=stage), above)
        block.over_table(norms.retrace, stage, back.part(n=stage), *vectors)
        for chunk in _cut(stage, block.chunk) if of_x or of_weight else ():
            own_maps, own = (it.part(n=_within(chunk, stage)) for it in (maps, above))
            if convolution and convolution.can_skim:
                convolution.skim(chunk, own, block.winners.part(n=chunk), block.sides, of_x)
                continue
            out = of_maps.part(n=range(len(chunk)))
            block.over_maps(pooling.spread, chunk, own_maps, back.part(n=chunk), own, out)
            if convolution:
                convolution.backward(chunk, out, of_x, bool(of_weight))
            elif of_x:
                program.copy(of_x.renamed("c", "o").part(n=chunk), out)
    if convolution and of_weight:
        convolution.finish(of_weight)
    return program.finished()


def _cut(samples: range, size: int) -> list[range]:
    return [samples[at : at + size] for at in range(0, len(samples), size)]


def _within(chunk: range, stage: range) -> range:
    return range(chunk.start - stage.start, chunk.stop - stage.start)
