"""Replay one client's recorded step for many clients at once.

An operation without a stacking rule runs client by client, which is always right, so rules only
add speed.
"""

from collections.abc import Sequence
from typing import Any

import torch

from covey.training.recording.operations import Operation, Tape, Unrepeatable
from covey.training.stacked.rules import stacked
from covey.training.streams import Streams


class Program:
    """A tape in stacked form, for any number of clients."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._steps = [_Step(operation) for operation in tape.operations]
        _refuse_lost_writes(self._steps)
        outputs = {slot.number for slot in tape.outputs if slot}
        last_use = {number: step for step in self._steps for number in step.reads}
        for number in last_use.keys() - outputs:
            last_use[number].frees.append(number)
        needed_stacked = outputs.union(
            *(step.reads for step in self._steps if step.kernel or step.mutates)
        )
        for step in self._steps:
            step.stacks = [number in needed_stacked for number in step.writes]

    def __call__(
        self, inputs: Sequence[torch.Tensor], streams: Streams, first: int
    ) -> list[torch.Tensor | None]:
        """Run the step for the clients from `first` on, whose stacked `inputs` these are."""
        clients = range(first, first + len(inputs[0]))
        # The one beyond the slots takes the results that are `None`.
        values: list[Any] = [*inputs, *[None] * (self._tape.slots + 1 - len(inputs))]
        for number, constant in self._tape.constants.items():
            values[number] = constant.expand(len(clients), *constant.shape)
        # Fused recurrent layers keep what their backward needs only while gradients are on.
        with torch.enable_grad():
            for step in self._steps:
                if step.kernel:
                    results = step.kernel(**step.bind(values))
                else:
                    results = step.one_by_one(values, streams, clients)
                if isinstance(results, torch.Tensor):
                    results = (results,)
                for number, result in zip(step.writes, results, strict=True):
                    values[number] = result
                for number in step.frees:
                    values[number] = None
        return [values[slot.number] if slot else None for slot in self._tape.outputs]


def _refuse_lost_writes(steps: list["_Step"]) -> None:
    """A view without a rule becomes a copy, so a write through it would go nowhere."""
    copies: set[int] = set()
    for step in steps:
        through = bool(step.reads) and step.reads[0] in copies
        if step.mutates and through:
            raise Unrepeatable("it writes through an unusual view")
        if step.views and (through or not step.kernel):
            copies.update(step.writes)


class _Step:
    """One operation, ready to run on the values of the slots."""

    def __init__(self, operation: Operation) -> None:
        self._operation, self._random = operation, operation.random
        self.kernel = None if self._random else stacked(operation)
        self.mutates = operation.function._schema.is_mutable
        self.views = operation.function.is_view
        self.reads = [slot.number for slot in operation.reads]
        self.writes = [slot.number if slot else -1 for slot in operation.results]
        self.frees: list[int] = []
        self.stacks: list[bool] = []
        """For each result, whether to stack it. Between two loops it can stay a list."""

    def bind(self, values: Any) -> dict[str, Any]:
        """The operation's arguments, with the slots' values filled in."""
        return self._operation.bound(lambda slot: values[slot.number])

    def one_by_one(self, values: list[Any], streams: Streams, clients: range) -> list[Any]:
        """Run the operation as it was recorded, for each client in turn."""
        function, arguments = self._operation.function._op, self._operation.arguments
        if not (self._random or self.reads):  # such as `zeros` or `arange`: the same for all
            made = function(**arguments)
            return [made.expand(len(clients), *made.shape).clone()]
        columns = {number: list(values[number]) for number in self.reads}
        results = []
        for row, client in enumerate(clients):
            if self._random:
                streams.use(client)
            result = function(**self.bind({n: column[row] for n, column in columns.items()}))
            results.append(result if isinstance(result, tuple | list) else (result,))
        if self.mutates and len(self.writes) == 1:
            return [values[arguments["out" if "out" in arguments else "self"].number]]
        return [
            torch.stack(each) if stacks else each
            for each, stacks in zip(zip(*results, strict=True), self.stacks, strict=True)
        ]
