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
    offline: Literal["train", "idle"] | None = None
    leaves: dict[str, Count] = Field(default={})
    link: _Each[Literal["1m", "12m", "30m"] | Positive] | None = None
    latency: _Each[NonNegative] | None = None
    compute: _Each[Positive] | None = None
    deadline: Positive | None = None
    quorum: Count | None = None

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
