"""What the two ends of a connection agree on."""

import json
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from typing import Any

from covey.statistics.holdings import Holding

VERSION = "v1"
"""The first part of every path."""

SESSION, ORDER, TICKET, SECONDS = "covey-session", "covey-order", "covey-ticket", "covey-seconds"
"""Headers."""

REFUSED, FORGOTTEN = 409, 410
"""Statuses: the device cannot take part, for the reason given; it must join again."""

HEARTBEAT = 4.0
"""Seconds between signs of life, whether a device waits or works."""

SILENCE = 3 * HEARTBEAT


@dataclass(frozen=True)
class Terms:
    """The experiment, as a device is offered it.

    Attributes:
        settings: Without paths, code, or what concerns only the server.
        needs: The pieces of code that the device's owner must name, such as `model`.
    """

    settings: dict[str, Any]
    needs: list[str]

    @property
    def digest(self) -> str:
        """A fingerprint."""
        return sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Hello:
    """All that a device says when it joins.

    Attributes:
        terms: The digest of those that it accepts.
        settings: The data settings as its files resolved them, such as the columns.
        split: How it chose its test set, in words.
        readings: The shapes of its sensors' readings, by which `watch` knows other hardware.
    """

    terms: str
    holding: Holding
    settings: dict[str, dict[str, Any]]
    split: str
    readings: list[list[int]] = field(default_factory=list)
