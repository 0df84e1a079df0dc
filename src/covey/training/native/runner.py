"""Train a cohort's clients in turn, each for many steps in one call of compiled code."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch

from covey.models.state import Tensors
from covey.training.batches import TARGET, Step
from covey.training.engine import Engine, stacked_like
from covey.training.native.assembler import Assembler, Operand
from covey.training.native.rewrites.table import rewrite
from covey.training.native.routine import Routine, Stack
from covey.training.optimizers import Optimizer, Rates
from covey.training.recording.checking import Results, agree
from covey.training.recording.operations import Tape
from covey.training.streams import Streams

# The optimiser is recorded with these rates, by which its instructions are then known. The digits
# are arbitrary, so that no model has one of them as a constant.
_MARKS = Rates(*(0.3716204859137426 / 2**power for power in range(len(Rates._fields))))


class Runner:
    """Keeps a routine for each batch size: a whole step, with the optimiser's part.

    Args:
        most_bytes: That a step may make.
    """

    def __init__(self, engine: Engine, most_bytes: int) -> None:
        self._engine, self._most_bytes = engine, most_bytes
        self._dtype = engine.objective.network.dtype
        self._routines: dict[object, Routine | None] = {}
        self._arena = torch.empty(0, dtype=torch.uint8)

    def routine(self, size: int, optimizer: Optimizer) -> Routine | None:
        """For batches of one size, and an optimiser like this, if it does what the module does."""
        if size not in self._engine.worth_recording:
            return None
        if (key := (size, optimizer.form)) not in self._routines:
            self._routines[key] = self._engine.attempt(lambda: self._record(size, optimizer))
        return self._routines[key]

    def train(
        self,
        state: Tensors,
        optimizer: Optimizer,
        lr: float,
        batches: Iterable[tuple[Step, Tensors]],
        streams: Streams,
        losses: torch.Tensor,
    ) -> None:
        """Take the steps, and fill in each client's row of `losses`.

        A step is one client's, and its batch may hold the rows of several steps in a row.
        """
        own = self._engine.own
        extras = [_laid_like(tensor, own[name]) for name, tensor in optimizer.extras()]
        held = Stack([*state.values(), *extras])
        every = [optimizer.rates(number + 1, lr) for number in range(losses.shape[1])]
        rates = torch.tensor(every, dtype=self._dtype)
        for (number, client, stop, size, rows), batch in batches:
            span = slice(number - 1, number - 1 + len(rows) // size)
            if routine := self.routine(size, optimizer):
                columns = [column.contiguous() for column in batch.values()]
                fed = [losses[client, span], rates[span], *columns]
                routine.run(fed, held, client, span.stop - span.start, streams)
                continue
            mine = {name: tensor[client:stop] for name, tensor in state.items()}
            for count in range(span.stop - span.start):
                part = {key: it[count * size : (count + 1) * size] for key, it in batch.items()}
                loss, gradients = self._engine.named(
                    self._engine.one_by_one(mine, part, streams, client)
                )
                optimizer.of(slice(client, stop)).step(gradients, number + count, lr)
                losses[client:stop, span.start + count] = loss

    def _record(self, size: int, optimizer: Optimizer) -> Routine | None:
        engine, own = self._engine, self._engine.own
        state, batch = engine.made_up(1), engine.example(size)
        single = optimizer.mapped(lambda name, _: torch.zeros_like(own[name]))
        single = replace(single, values={name: own[name] for name in single.values})
        fed = [torch.zeros(1, dtype=self._dtype), torch.tensor(_MARKS, dtype=self._dtype)]
        fed += [column.contiguous() for column in batch.values()]
        batch = dict(zip(batch, fed[2:], strict=True))

        def step() -> Results:
            loss, gradients = engine.named(results := engine.step(batch))
            single.apply(gradients, _MARKS)
            fed[0].copy_(loss)
            return results

        inputs = [*fed, *(own[name] for name in state), *(it for _, it in single.extras())]
        tape = engine.record(step, inputs, self._most_bytes, partial(rewrite, batch[TARGET]))
        code = Assembler(tape.memories, self._dtype)
        code.variables = {
            it: Operand(1, n, (), self._dtype.itemsize) for n, it in enumerate(_MARKS)
        }
        routine = Routine(tape, code, [tensor.nbytes for tensor in fed], self._arena)
        self._arena = routine.arena
        return routine if self._agrees(routine, tape, state, single, size) else None

    def _agrees(
        self, routine: Routine, tape: Tape, state: Tensors, single: Optimizer, size: int
    ) -> bool:
        """Try both ways on weights and data that the tape has not seen, at a rate of 0."""
        engine, copy = self._engine, {name: tensor.clone() for name, tensor in state.items()}
        if not all(_lies_like(tensor, engine.own[name]) for name, tensor in copy.items()):
            return False
        expected = engine.one_by_one(state, engine.example(size, size), engine.trial_streams(), 0)
        rates = torch.tensor(single.rates(1, 0.0), dtype=self._dtype)
        fed = [rates.new_zeros(1), rates]
        fed += [column.contiguous() for column in engine.example(size, size).values()]
        held = Stack([*copy.values(), *(it.zero_()[None] for _, it in single.extras())])
        view = routine.run(fed, held, 0, 1, engine.trial_streams())
        gradients = (view(slot)[None] if slot else None for slot in tape.outputs[1:])
        return agree([fed[0], *gradients], copy, expected, state)


def _lies_like(stacked: torch.Tensor, own: torch.Tensor) -> bool:
    axes = zip(own.shape, own.stride(), stacked.stride()[1:], strict=False)
    alike = (stacked.shape[1:], stacked.dtype) == (own.shape, own.dtype)
    return alike and all(size == 1 or one == other for size, one, other in axes)


def _laid_like(stacked: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """A copy is needed only of what a strategy made, which the steps do not change."""
    return stacked if _lies_like(stacked, own) else stacked_like(own, len(stacked)).copy_(stacked)
