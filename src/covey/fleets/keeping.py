"""Simulated clients' state: lent to their hosts with each task, and otherwise in the run folder."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, cast

from covey.clients.host import Host
from covey.federation.messages import Confirm, Evaluate, Kept, Reply, Task, Train
from covey.federation.states import States, holds_model
from covey.runs.archive import Archive


class Keeper:
    """Holds the states of the round in flight, until the server confirms it."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._personal = archive, archive.personal
        self._pending: dict[str, bytes] = {}

    def view(self, task: Task) -> Mapping[str, bytes]:
        """The states that a task needs, each read only when it is asked for."""
        needed = isinstance(task, Train) or (isinstance(task, Evaluate) and self._personal)
        return ChainMap(self._pending, cast(Any, self._archive)) if needed else {}

    def lend(self, task: Task, names: Sequence[str]) -> dict[str, bytes]:
        """Those of some clients, for a host in another process."""
        states = self.view(task) if self._pending or self._archive else {}
        return {name: states[name] for name in names if name in states}

    def take_back(self, changed: Mapping[str, bytes]) -> None:
        """Hold what training has left."""
        self._pending |= changed
        self._personal = self._personal or any(map(holds_model, changed.values()))

    def confirm(self, task: Confirm, names: Sequence[str]) -> Kept:
        """Give up the states that are now to be stored."""
        changed = {name: self._pending.pop(name) for name in names if name in self._pending}
        return Kept({} if task.void else changed)


def answer(
    host: Host, task: Task, names: Sequence[str], lent: Mapping[str, bytes]
) -> tuple[Reply, dict[str, bytes]]:
    """Where the host is: its reply, and the states that changed."""
    states = States(lent)
    return host.handle(task, names, states), states.changed
