"""Replay one client's recorded step for many clients at once.

An operation without a stacking rule runs client by client, which is always right, so rules only
add speed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from covey.training.stacking_rules import stacked
from covey.training.streams import Streams
from covey.training.tape import Operation, Slot, Tape


class Program:
    """A tape in stacked form, for any number of clients."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._steps = [
            (operation, None if operation.random else stacked(operation), _binder(operation))
            for operation in tape.operations
        ]

    def __call__(
        self, inputs: Sequence[torch.Tensor], streams: Streams, first: int
    ) -> list[torch.Tensor | None]:
        """Run the step for the clients from `first` on, whose stacked `inputs` these are."""
        clients = len(inputs[0])
        values: list[Any] = [*inputs, *[None] * (self._tape.slots - len(inputs))]
        for number, constant in self._tape.constants.items():
            values[number] = constant.expand(clients, *constant.shape)
        for operation, kernel, bind in self._steps:
            if kernel:
                results = kernel(**bind(values))
            else:
                results = _one_by_one(
                    operation, bind(values), streams, range(first, first + clients)
                )
            if isinstance(results, torch.Tensor):
                results = (results,)
            for slot, result in zip(operation.results, results, strict=True):
                if slot:
                    values[slot.number] = result
        return [values[slot.number] if slot else None for slot in self._tape.outputs]


def _binder(operation: Operation) -> Callable[[list[Any]], dict[str, Any]]:
    """A function that fills the operation's arguments from the values of the slots."""
    arguments = operation.arguments
    single = [(key, it.number) for key, it in arguments.items() if isinstance(it, Slot)]
    several = [
        (key, it)
        for key, it in arguments.items()
        if isinstance(it, list | tuple) and any(isinstance(item, Slot) for item in it)
    ]

    def bind(values: list[Any]) -> dict[str, Any]:
        bound = arguments.copy()
        for key, number in single:
            bound[key] = values[number]
        for key, slots in several:
            bound[key] = [slot and values[slot.number] for slot in slots]
        return bound

    return bind


def _one_by_one(
    operation: Operation, arguments: dict[str, Any], streams: Streams, clients: range
) -> list[torch.Tensor | None]:
    function, random = operation.function._op, operation.random
    if not random and not operation.reads():  # such as `zeros` or `arange`: the same for all
        made = function(**arguments)
        return [made.expand(len(clients), *made.shape).clone()]
    columns: dict[str, Any] = {}
    for key, value in arguments.items():
        if isinstance(value, torch.Tensor):
            columns[key] = value.unbind()
        elif isinstance(value, list) and any(isinstance(item, torch.Tensor) for item in value):
            columns[key] = [
                [t if t is None else t[row] for t in value] for row in range(len(clients))
            ]
    results = []
    for row, client in enumerate(clients):
        if random:
            streams.use(client)
        result = function(**arguments | {key: column[row] for key, column in columns.items()})
        results.append(result if isinstance(result, tuple | list) else (result,))
    if operation.function._schema.is_mutable and len(operation.results) == 1:
        return [arguments["out" if "out" in arguments else "self"]]
    return [None if each[0] is None else torch.stack(each) for each in zip(*results, strict=True)]
