"""The settings for clients that come and go, and for their links."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import Field

from covey.experiment.section import Section
from covey.experiment.values import Count, NonNegative, Positive

DISTANCES = {"1m": 36.3, "12m": 30.9, "30m": 18.7}
"""Mbit/s from a Raspberry Pi to its Wi-Fi router, as Tsouparopoulos and Koutsopoulos measured."""

_Value = TypeVar("_Value")
_Each: TypeAlias = _Value | Annotated[list[_Value], Field(min_length=1)] | dict[str, _Value]
"""One value for all, a list that is dealt out in turn, or a table by name with `*` for the rest."""

_DEFAULTS = {"online": 1.0, "link": "1m", "latency": 5.0, "compute": 5.0}
CLOCK = ("link", "latency", "compute")


class Availability(Section):
    """Who is there when, how fast they are, and how long a round waits for them."""

    online: _Each[Annotated[float, Field(gt=0, le=1)]] | None = None
    """The chance that a client, once drawn for a round, can reach the server. By default 1. Like
    `link`, `latency` and `compute`, it takes one value, a list that is dealt to the clients in
    turn, or a table by name in which `*` stands for the rest."""
    offline: Literal["train", "idle"] | None = None
    """`train`: an offline client trains on from its own stale model, and sends the result when it
    is next online. `idle`: it does nothing. By default `train`, or `idle` under client-level
    privacy."""
    leaves: dict[str, Count] = Field(default={})
    """For each client that leaves for good, the first round that it misses. Its test data is still
    scored."""
    link: _Each[Literal["1m", "12m", "30m"] | Positive] | None = None
    """Mbit/s, or a Wi-Fi distance: `1m`, `12m` and `30m` are 36.3, 30.9 and 18.7. By default
    `1m`."""
    latency: _Each[NonNegative] | None = None
    """Milliseconds, each way. By default 5."""
    compute: _Each[Positive] | None = None
    """GFLOP/s that a client achieves in training. By default 5."""
    deadline: Positive | None = None
    """Seconds after which a round goes on without the rest, once it has its quorum."""
    quorum: Count | None = None
    """The fewest updates that a round needs. If fewer can come, it changes nothing. By default 1,
    but real devices are all waited for."""

    @property
    def clocked(self) -> bool:
        """Whether a simulation keeps a virtual clock."""
        return any(getattr(self, key) is not None for key in (*CLOCK, "deadline"))

    def each(self, key: str, clients: Sequence[str]) -> dict[str, Any]:
        """Every client's value of `online`, `link`, `latency` or `compute`."""
        value = _DEFAULTS[key] if getattr(self, key) is None else getattr(self, key)
        if isinstance(value, Mapping):
            return {name: value.get(name, value.get("*", _DEFAULTS[key])) for name in clients}
        values = value if isinstance(value, list) else [value]
        return {name: values[number % len(values)] for number, name in enumerate(clients)}

    def names(self) -> Iterator[tuple[str, str]]:
        """Each client that a setting names, after that setting's key."""
        for key, value in self:
            if isinstance(value, Mapping):
                yield from ((key, name) for name in value if name != "*" or key == "leaves")
