"""One line of what `covey watch` prints."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

SIGNAL, NO_SIGNAL, WINDOW, END = "signal", "no-signal", "window", "end"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Event:
    """Something that was detected, or a change in the sensor's state.

    Attributes:
        time: When the event was raised, in UTC.
        event: A class, or `signal`, `no-signal`, `window` or `end`.
        seconds: The same moment on the sensor's clock, counted from its first reading.
        start: Where the windows behind it begin, on that clock.
        prediction: A `window`'s class.
        confidence: The class's mean probability over those windows.
        reason: Why there is `no-signal`.
    """

    time: str = field(default_factory=_now, kw_only=True)
    event: str
    seconds: float
    start: float | None = None
    prediction: Any = None
    confidence: float | None = None
    reason: str | None = None

    def json(self) -> str:
        """One line, with the fields that have a value."""
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        return json.dumps(
            {k: round(v, 6) if isinstance(v, float) else v for k, v in fields.items()}
        )
