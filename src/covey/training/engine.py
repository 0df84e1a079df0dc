"""Gradients for some clients of a cohort: through the module itself, or stacked."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from covey.models.state import Tensors
from covey.training.batches import Rows, Step
from covey.training.objective import Objective
from covey.training.stacking import Program
from covey.training.streams import Streams
from covey.training.tape import record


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

Results = list[torch.Tensor | None]
"""The loss, then the gradient of each trained parameter, or `None` if it was not used."""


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
        self._frozen, self._pins, self._rebinds = frozen, objective.network.pin(), False
        self.device = objective.network.device
        self._programs: dict[int, Program | None] = {}
        self._footprint = self._usual_size = 0
        self.cohort_size = 1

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

    def consider_stacking(self, batch_size: int) -> None:
        """Set `cohort_size` to as many clients as fit the budget, if the step can be stacked."""
        limits, self._usual_size = LIMITS[self.device.type], batch_size
        weights = sum(self.own[name].nbytes for name in self.varying)
        if weights <= limits.weights and self._program(batch_size):
            fit = limits.cohort // (2 * weights + self._footprint)
            self.cohort_size = min(fit, limits.clients)

    def gradients(
        self, state: Tensors, batch: Tensors, step: Step, streams: Streams
    ) -> tuple[torch.Tensor, Tensors]:
        """Each client's loss and gradients. Buffers in `state` are updated in place.

        If `state` is `own`, the module's own tensors, nothing has an axis of clients.
        """
        if state is self.own:
            streams.use(step.first)
            loss, *gradients = self._step(batch)
        elif program := self._program_for(step):
            loss, *gradients = self._replay(program, state, batch, streams, step.first)
        else:
            loss, *gradients = self._one_by_one(state, batch, streams, step.first)
        assert loss is not None
        return loss, {k: g for k, g in zip(self.trained, gradients, strict=True) if g is not None}

    def _program_for(self, step: Step) -> Program | None:
        """One client's odd last batch is not worth a recording."""
        worth_it = step.stop - step.first > 1 or step.size == self._usual_size
        return self._program(step.size) if worth_it and self.cohort_size > 1 else None

    def _replay(
        self, program: Program, state: Tensors, batch: Tensors, streams: Streams, first: int
    ) -> Results:
        clients = len(state[self.varying[0]])
        columns = [column.unflatten(0, (clients, -1)) for column in batch.values()]
        return program([*state.values(), *columns], streams, first)

    def _one_by_one(self, state: Tensors, batch: Tensors, streams: Streams, first: int) -> Results:
        clients, results = len(state[self.varying[0]]), []
        own = [self.own[name] for name in state]
        for row in range(clients):
            torch._foreach_copy_(own, mine := [tensor[row] for tensor in state.values()])
            streams.use(first + row)
            part = batch if clients == 1 else {k: t.chunk(clients)[row] for k, t in batch.items()}
            results.append(self._step(part))
            torch._foreach_copy_(mine, own)  # `forward` may change buffers, and even weights
        return [_stack(each) for each in zip(*results, strict=True)]

    def _step(self, batch: Tensors) -> Results:
        loss, gradients = self.objective.gradients(batch, self._wanted)
        self._rebinds |= self.objective.network.reclaim(self._pins)
        return [loss, *(g.to_dense() if g is not None and g.is_sparse else g for g in gradients)]

    def _program(self, size: int) -> Program | None:
        """The stacked step for batches of one size, if it does what the module does."""
        if size not in self._programs:
            saved = {name: self.own[name].clone() for name in self.varying}
            cuda = [self.device] if self.device.type == "cuda" else []
            try:
                with torch.random.fork_rng(devices=cuda):
                    self._programs[size] = self._record(size)
            except Exception:  # a fault of the user's own shows when the module runs as it is
                self._programs[size] = None
            self.objective.network.reclaim(self._pins)
            self.objective.network.load(saved)
        return self._programs[size]

    def _record(self, size: int) -> Program | None:
        rows = torch.arange(3 * size, device=self.device) % len(self._example)
        batch = self._example.take(rows[:size])
        inputs = [*(self.own[name] for name in self.varying), *batch.values()]
        most = LIMITS[self.device.type].step
        start = {name: self.own[name].clone() for name in self.varying}
        tape = record(lambda: self._step(batch), inputs, self.objective.network.module, most)
        self._footprint = tape.footprint
        program = Program(tape)
        return program if not self._rebinds and self._agrees(program, start, rows[size:]) else None

    def _agrees(self, program: Program, start: Tensors, rows: torch.Tensor) -> bool:
        """Try both ways on two clients, with weights and data that the tape has not seen.

        The weights are made up, so that a resumed run reaches the same answer.
        """
        self._streams().use(0)
        state = {name: torch.stack([tensor, tensor]) for name, tensor in start.items()}
        for name in self.trained:
            inputs = start[name][0].numel() if start[name].ndim > 1 else 0
            state[name].normal_(*((0, inputs**-0.5) if inputs else (0.2, 0.1)))
        copy = {name: tensor.clone() for name, tensor in state.items()}
        expected = self._one_by_one(state, self._example.take(rows), self._streams(), 0)
        found = self._replay(program, copy, self._example.take(rows), self._streams(), 0)
        if any(g is not None and g.ndim > 2 and not g.any() for g in expected):
            return False  # nothing was put to the test
        largest = max(float(g.abs().max()) for g in expected[1:] if g is not None)
        pairs = zip([*found, *copy.values()], [*expected, *state.values()], strict=True)
        return all(_close(one, other, 1e-5 * largest) for one, other in pairs)

    def _streams(self) -> Streams:
        return Streams([1, 2], self.device)


def _close(found: torch.Tensor | None, expected: torch.Tensor | None, floor: float) -> bool:
    if found is None or expected is None:
        return found is expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if torch.equal(found, expected):
        return True
    return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max() + floor)


def _stack(each: Sequence[torch.Tensor | None]) -> torch.Tensor | None:
    """Stack the clients' results. A parameter that only some of them used gets zeros."""
    if (example := next((tensor for tensor in each if tensor is not None), None)) is None:
        return None
    if len(each) == 1:
        return example[None]
    return torch.stack([torch.zeros_like(example) if it is None else it for it in each])
