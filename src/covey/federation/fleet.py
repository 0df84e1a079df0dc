"""All that the server knows of where its clients run."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from covey.federation.messages import Reply, Task


class Fleet(Protocol):
    """Moves tasks to clients and replies back."""

    real: bool
    """Whether the clients are devices on real links, which may join late or fail to answer."""

    def clients(self) -> list[str]:
        """Who is there, in a fixed order. Newcomers come last."""

    def exchange(self, task: Task, clients: Sequence[str]) -> Iterator[Reply]:
        """Send a task to some clients, and yield their replies as they arrive, in any order."""
