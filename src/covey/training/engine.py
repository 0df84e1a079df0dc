"""Gradients for some clients of a cohort: through the module itself, or stacked."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import NamedTuple, TypeVar

import torch

from covey.models.state import Tensors
from covey.randomness import seeded_globals
from covey.training.batches import Rows, Step
from covey.training.dense import LargeProducts
from covey.training.objective import Objective
from covey.training.recording.checking import Results, agree
from covey.training.recording.operations import Tape
from covey.training.recording.tape import Rewrite, record
from covey.training.stacked.program import Program
from covey.training.streams import Streams


class Limits(NamedTuple):
    """When stacking pays on one kind of device. Beyond these, arithmetic outweighs overhead."""

    weights: int
    """Bytes of one client's model."""
    step: int
    """Bytes that one client's step makes."""
    cohort: int
    """Bytes of both, for a whole cohort."""
    clients: int


LIMITS = {
    "cpu": Limits(weights=2 << 20, step=10 << 20, cohort=64 << 20, clients=64),
    "cuda": Limits(weights=32 << 20, step=128 << 20, cohort=2 << 30, clients=1024),
}

_FEWEST_DENSE = 100_000  # weights in matrices, for which quicker products are worth a trial

Way = TypeVar("Way")


class Engine:
    """Computes gradients for one set of shapes and frozen tensors.

    A small model spends its time on overhead, so its step is recorded and replayed for a stack of
    clients. Any other runs as it is, a client at a time. The choice follows from shapes, and from
    a check of the replay against the module, never from timing, so a seeded run repeats.
    """

    def __init__(self, objective: Objective, frozen: Collection[str], example: Rows) -> None:
        self.objective, self._example = objective, example
        self.own = objective.network.tensors()
        self._buffers = [k for k, t in self.own.items() if not isinstance(t, torch.nn.Parameter)]
        self.trained = [k for k in self.own if k not in frozen and k not in self._buffers]
        self.varying = [name for name in self.own if name not in frozen]
        self._wanted = [self.own[name] for name in self.trained]
        self._frozen, self._pins = frozen, objective.network.pin()
        self.device = objective.network.device
        self._programs: dict[int, Program | None] = {}
        self._footprint, self.cohort_size = 0, 1
        self.usual_size = min(objective.settings.batch_size, len(example))
        self.worth_recording = {self.usual_size}
        """The sizes of batch for which a recording may be made."""
        self.weights = sum(self.own[name].nbytes for name in self.varying)

    def prepare(self) -> None:
        """Put the module in training mode, with only this engine's parameters trained."""
        module = self.objective.network.module
        module.train()
        self.objective.network.reclaim(self._pins)
        for name, tensor in self.own.items():
            if name not in self._buffers:
                tensor.requires_grad_(name in self.trained)
            elif name in self._frozen and name.endswith("running_mean"):
                dict(module.named_modules())[name.rpartition(".")[0]].eval()

    def consider_stacking(self) -> None:
        """Train clients in cohorts, if the step can be stacked."""
        if self._program(self.usual_size):
            self.fit_cohorts(self._footprint)

    def fit_cohorts(self, footprint: int) -> None:
        """Set `cohort_size` to as many clients as fit the budget, if a step makes so many bytes."""
        limits = LIMITS[self.device.type]
        fit = limits.cohort // (2 * self.weights + footprint)
        self.cohort_size = max(1, min(fit, limits.clients))

    def gradients(
        self, state: Tensors, batch: Tensors, step: Step, streams: Streams
    ) -> tuple[torch.Tensor, Tensors]:
        """Each client's loss and gradients. Buffers in `state` are updated in place.

        If `state` is `own`, the module's own tensors, nothing has an axis of clients.
        """
        if state is self.own:
            streams.use(step.first)
            with self._large_products or nullcontext():
                return self.named(self.step(batch))
        if program := self._program_for(step):
            return self.named(self._replay(program, state, batch, streams, step.first))
        return self.named(self.one_by_one(state, batch, streams, step.first))

    def named(self, results: Results) -> tuple[torch.Tensor, Tensors]:
        """The loss, and the gradients that there are."""
        loss, *gradients = results
        assert loss is not None
        return loss, {k: g for k, g in zip(self.trained, gradients, strict=True) if g is not None}

    @cached_property
    def _large_products(self) -> LargeProducts | None:
        def trial() -> LargeProducts | None:
            with LargeProducts() as mode:
                self.step(self.example(self.usual_size))
            return mode if mode.pays else None

        dense = sum(tensor.numel() for tensor in self.own.values() if tensor.ndim == 2)
        return self.attempt(trial) if dense >= _FEWEST_DENSE and self.device.type == "cpu" else None

    def _program_for(self, step: Step) -> Program | None:
        """One client's odd last batch is not worth a recording."""
        shared = step.stop - step.first > 1 and step.size in self.worth_recording
        worth_it = shared or step.size == self.usual_size
        return self._program(step.size) if worth_it and self.cohort_size > 1 else None

    def _replay(
        self, program: Program, state: Tensors, batch: Tensors, streams: Streams, first: int
    ) -> Results:
        clients = len(state[self.varying[0]])
        columns = [column.unflatten(0, (clients, -1)) for column in batch.values()]
        return program([*state.values(), *columns], streams, first)

    def one_by_one(self, state: Tensors, batch: Tensors, streams: Streams, first: int) -> Results:
        """Run the module itself for each client of a stacked state."""
        clients, results = len(state[self.varying[0]]), []
        own = [self.own[name] for name in state]
        for row in range(clients):
            torch._foreach_copy_(own, mine := [tensor[row] for tensor in state.values()])
            streams.use(first + row)
            part = batch if clients == 1 else {k: t.chunk(clients)[row] for k, t in batch.items()}
            results.append(self.step(part))
            torch._foreach_copy_(mine, own)  # `forward` may change buffers, and even weights
        return [_stack(each) for each in zip(*results, strict=True)]

    def step(self, batch: Tensors) -> Results:
        """Run the module on its own tensors."""
        loss, gradients = self.objective.gradients(batch, self._wanted)
        self.objective.network.reclaim(self._pins)
        return [loss, *(g.to_dense() if g is not None and g.is_sparse else g for g in gradients)]

    def attempt(self, make: Callable[[], Way | None]) -> Way | None:
        """Try to make a quicker way, and leave the module and the generators as they were."""
        saved = {name: self.own[name].clone() for name in self.varying}
        cuda = [self.device] if self.device.type == "cuda" else []
        try:
            with torch.random.fork_rng(devices=cuda), seeded_globals(0):
                return make()
        except Exception:  # a fault of the user's own shows when the module runs as it is
            return None
        finally:
            self.objective.network.reclaim(self._pins)
            self.objective.network.load(saved)

    def record(
        self,
        step: Callable[[], Results],
        inputs: Sequence[torch.Tensor],
        most_bytes: int,
        rewrite: Rewrite | None = None,
    ) -> Tape:
        """The tape of a function that takes a step."""
        parts = self.objective.network.module, self.objective.users_loss
        watched = torch.nn.ModuleList(it for it in parts if isinstance(it, torch.nn.Module))
        return record(step, inputs, watched, most_bytes, rewrite)

    def plain_tape(self, size: int, most_bytes: int) -> Tape:
        """Of the gradients alone. Its inputs are the varying tensors, then the batch's columns."""
        batch = self.example(size)
        inputs = [*(self.own[name] for name in self.varying), *batch.values()]
        return self.record(lambda: self.step(batch), inputs, most_bytes)

    def example(self, size: int, skipped: int = 0) -> Tensors:
        """A batch to record a step on or, with some rows skipped, another to try it on."""
        count = len(self._example)
        if skipped and skipped % count == 0 and count > 2:
            count -= 1  # or it would be the same batch
        return self._example.take(torch.arange(skipped, skipped + size, device=self.device) % count)

    def made_up(self, clients: int) -> Tensors:
        """A stacked state for a trial. With made-up weights, a resumed run decides the same."""
        self.trial_streams().use(0)
        state = {name: stacked_like(self.own[name], clients) for name in self.varying}
        for name, tensor in state.items():
            if name in self.trained:
                inputs = tensor[0, 0].numel() if tensor.ndim > 2 else 0
                tensor.normal_(*((0, inputs**-0.5) if inputs else (0.2, 0.1)))
            else:
                tensor.copy_(self.own[name])
        return state

    def trial_streams(self) -> Streams:
        """The same for each of the ways that are compared."""
        return Streams([1, 2], self.device)

    def _program(self, size: int) -> Program | None:
        """The stacked step for batches of one size, if it does what the module does."""
        if size not in self._programs:
            small = self.weights <= LIMITS[self.device.type].weights
            self._programs[size] = self.attempt(lambda: self._stacked(size)) if small else None
        return self._programs[size]

    def _stacked(self, size: int) -> Program | None:
        """Try both ways on two clients, with weights and data that the tape has not seen."""
        state, tape = self.made_up(2), self.plain_tape(size, LIMITS[self.device.type].step)
        program, self._footprint = Program(tape), tape.footprint
        copy = {name: tensor.clone() for name, tensor in state.items()}
        expected = self.one_by_one(state, self.example(2 * size, size), self.trial_streams(), 0)
        found = self._replay(program, copy, self.example(2 * size, size), self.trial_streams(), 0)
        precision = self.objective.settings.precision
        return program if agree(found, copy, expected, state, precision) else None


def stacked_like(tensor: torch.Tensor, clients: int) -> torch.Tensor:
    """Room for so many clients' copies of a tensor, each laid out as it is."""
    strides = torch.empty_like(tensor).stride()
    return tensor.new_empty_strided((clients, *tensor.shape), (tensor.numel(), *strides))


def _stack(each: Sequence[torch.Tensor | None]) -> torch.Tensor | None:
    """Stack the clients' results. A parameter that only some of them used gets zeros."""
    if (example := next((tensor for tensor in each if tensor is not None), None)) is None:
        return None
    if len(each) == 1:
        return example[None]
    return torch.stack([torch.zeros_like(example) if it is None else it for it in each])
