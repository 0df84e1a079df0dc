"""What a reader settles about a capture, kept so that the parts of a stream are read alike."""

from typing import Any, TypeVar

import numpy as np

from covey.data.readers.clock import unwrap

_Choice = TypeVar("_Choice")


class Tuning:
    """The clock, the transmitter and the set-up. A whole file is a stream of one part.

    Attributes:
        live: Whether more parts follow. The packets then stay in the order in which they came,
            since one part cannot tell a stale packet from a restart.
    """

    def __init__(self, live: bool = False) -> None:
        self.live = live
        self.transmitter: str | None = None
        self.origin: int | None = None
        self._choices: dict[str, Any] = {}
        self._last: tuple[int, int] | None = None

    def unwrap(self, ticks: np.ndarray) -> np.ndarray:
        """Microseconds from a counter of 32 bits, running on from the part before."""
        tick, micros = self._last or (int(ticks[0]) % 2**32, 0)
        found = (
            unwrap(np.concatenate([np.array([tick], np.uint32), ticks.astype(np.uint32)]))[1:]
            + micros
        )
        self._last = int(ticks[-1]) % 2**32, int(found[-1])
        return found

    def settle(self, what: str, choice: _Choice) -> _Choice:
        """This choice, unless an earlier part made one."""
        return self._choices.setdefault(what, choice)

    def reopen(self) -> None:
        """Let the next part choose the set-up again. Another transmitter would be another link."""
        self._choices.clear()
