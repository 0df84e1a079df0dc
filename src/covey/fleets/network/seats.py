"""What the server knows of one device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import time
from typing import Any

from covey.fleets.network.protocol import SILENCE, Hello
from covey.fleets.remote import Arrival, Parcel


@dataclass
class Seat:
    """A device's place in the run, which outlasts its connections and its restarts.

    Attributes:
        session: Names the one process that speaks for the device.
        ready: Whether that process has been set up.
        trained: Whether it has trained since, and so holds a compressed download.
        fault: Why the device was refused, or gave up.
        work: What the device is doing, which may be a task that is long past.
        asked: What its parcel would have it do.
        wake: Ends the device's wait for a task.
    """

    name: str
    invited: bool = True
    hello: Hello | None = None
    session: str | None = None
    ready: bool = False
    trained: bool = False
    done: bool = False
    fault: str | None = None
    seen: float | None = None
    work: str = "waiting"
    asked: str = "waiting"
    parcel: Parcel | None = None
    handed: tuple[float, int] | None = None
    """When the parcel last left, and its bytes."""
    arrival: Arrival | None = None
    round: int | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    wake: Callable[[], object] = field(default=lambda: None)

    @property
    def state(self) -> str:
        """In a word."""
        if self.done or not self.invited:
            return "done" if self.done else "revoked"
        if self.fault or not self.hello:
            return "refused" if self.fault else "invited"
        if self.seen is None or time() - self.seen > SILENCE:
            return "offline"
        return self.work

    @property
    def there(self) -> bool:
        """Whether it can be expected to answer."""
        return self.state in ("waiting", "training", "scoring")

    def shown(self) -> dict[str, Any]:
        """Its entry in `devices.json`."""
        keys = ("name", "state", "round", "seen", "bytes_up", "bytes_down")
        return {key: getattr(self, key) for key in keys} | {"note": self.fault}
