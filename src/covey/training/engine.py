"""Gradients for some clients of a cohort: through the module itself, or stacked."""

from collections.abc import Collection, Sequence

import torch

from covey.models.state import Tensors
from covey.training.batches import Rows, Step
from covey.training.objective import Gradients, Objective
from covey.training.stacking import Program
from covey.training.streams import Streams
from covey.training.tape import record

# A cohort's tensors should stay in a core's share of the cache, or fill a GPU.
COHORT_BYTES = {"cpu": 8 << 20, "cuda": 2 << 30}
LARGEST_COHORT = {"cpu": 64, "cuda": 1024}
_SMALLEST_COHORT = 3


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
        self._frozen = frozen
        self._device = objective.network.device
        self._programs: dict[int, Program | None] = {}
        self._footprint = self._usual_size = 0
        self.cohort_size = 1

    def prepare(self) -> None:
        """Put the module in training mode, with only this engine's parameters trained."""
        module = self.objective.network.module
        module.train()
        for name, tensor in self.own.items():
            if name not in self._buffers:
                tensor.requires_grad_(name in self.trained)
            elif name in self._frozen and name.endswith("running_mean"):
                module.get_submodule(name.rpartition(".")[0]).eval()

    def consider_stacking(self, batch_size: int) -> None:
        """Set `cohort_size` to as many clients as fit the budget, if the step can be stacked."""
        budget, self._usual_size = COHORT_BYTES[self._device.type], batch_size
        state = 2 * sum(self.own[name].nbytes for name in self.varying)
        if (
            self._example.resident
            and state < budget / _SMALLEST_COHORT
            and self._program(batch_size)
        ):
            fit = min(budget // (state + self._footprint), LARGEST_COHORT[self._device.type])
            self.cohort_size = fit if fit >= _SMALLEST_COHORT else 1

    def gradients(
        self, state: Tensors, batch: Tensors, step: Step, streams: Streams
    ) -> tuple[torch.Tensor, Gradients]:
        """Each client's loss and gradients. Buffers in `state` are updated in place."""
        clients = step.stop - step.first
        worth_recording = clients > 1 or step.size == self._usual_size
        if self.cohort_size > 1 and worth_recording and (program := self._program(step.size)):
            return self._replay(program, state, batch, streams, step.first)
        return self._one_by_one(state, batch, streams, step.first)

    def _replay(
        self, program: Program, state: Tensors, batch: Tensors, streams: Streams, first: int
    ) -> tuple[torch.Tensor, Gradients]:
        clients = len(next(iter(state.values())))
        columns = [column.unflatten(0, (clients, -1)) for column in batch.values()]
        loss, *gradients = program([*state.values(), *columns], streams, first)
        assert loss is not None
        return loss, gradients

    def _one_by_one(
        self, state: Tensors, batch: Tensors, streams: Streams, first: int
    ) -> tuple[torch.Tensor, Gradients]:
        clients = len(next(iter(state.values())))
        apart = state[self.varying[0]].data_ptr() != self.own[self.varying[0]].data_ptr()
        results = []
        for row in range(clients):
            if apart:
                for name, tensor in state.items():
                    self.own[name].copy_(tensor[row])
            streams.use(first + row)
            part = batch if clients == 1 else {k: t.chunk(clients)[row] for k, t in batch.items()}
            results.append(self._step(part))
            for name in self._buffers if apart else ():
                if name in state:
                    state[name][row] = self.own[name]
        loss, *gradients = (_stack(each) for each in zip(*results, strict=True))
        assert loss is not None
        return loss, gradients

    def _step(self, batch: Tensors) -> list[torch.Tensor | None]:
        loss, gradients = self.objective.gradients(batch, self._wanted)
        if self._buffers:
            self.objective.network.reclaim({name: self.own[name] for name in self._buffers})
        return [loss, *(g.to_dense() if g is not None and g.is_sparse else g for g in gradients)]

    def _program(self, size: int) -> Program | None:
        """The stacked step for batches of one size, if it does what the module does."""
        if size not in self._programs:
            saved = {name: self.own[name].clone() for name in self.varying}
            cuda = [self._device] if self._device.type == "cuda" else []
            try:
                with torch.random.fork_rng(devices=cuda):
                    self._programs[size] = self._record(size)
            except Exception:  # a fault of the user's own shows when the module runs as it is
                self._programs[size] = None
            self.objective.network.load(saved)
        return self._programs[size]

    def _record(self, size: int) -> Program | None:
        rows = torch.arange(3 * size, device=self._device) % len(self._example)
        batch = self._example.take(rows[:size])
        inputs = [*(self.own[name] for name in self.varying), *batch.values()]
        most = COHORT_BYTES[self._device.type] // _SMALLEST_COHORT
        start = {name: self.own[name].clone() for name in self.varying}
        tape = record(lambda: self._step(batch), inputs, self.objective.network.module, most)
        self._footprint = tape.footprint
        program = Program(tape)
        return program if self._agrees(program, start, rows[size:]) else None

    def _agrees(self, program: Program, start: Tensors, rows: torch.Tensor) -> bool:
        """Try both ways on two clients, with weights and data that the tape has not seen.

        The weights are made up, so that a resumed run reaches the same answer.
        """
        Streams([0], self._device).use(0)
        state = {name: torch.stack([tensor, tensor]) for name, tensor in start.items()}
        for name in self.trained:
            inputs = start[name][0].numel() if start[name].ndim > 1 else 0
            state[name].normal_(*((0, inputs**-0.5) if inputs else (0.2, 0.1)))
        copy = {name: tensor.clone() for name, tensor in state.items()}
        loss, expected = self._one_by_one(
            state, self._example.take(rows), Streams([1, 2], self._device), 0
        )
        found_loss, found = self._replay(
            program, copy, self._example.take(rows), Streams([1, 2], self._device), 0
        )
        largest = max(float(g.abs().max()) for g in expected if g is not None)
        pairs = zip(
            [found_loss, *found, *copy.values()], [loss, *expected, *state.values()], strict=True
        )
        return all(_close(one, other, 1e-5 * largest) for one, other in pairs)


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
