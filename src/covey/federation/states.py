"""What clients keep between rounds, each one's packed as bytes, so that it can wait on disk."""

import json
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from covey.errors import CoveyError
from covey.models.state import Tensors
from covey.updates import wire


@dataclass(frozen=True)
class State:
    """One client's. Model tensors of its own are under `model/`."""

    tensors: Tensors


def pack(tensors: Tensors) -> bytes:
    """One client's state as bytes."""
    return wire.encode(State(tensors))


def holds_model(packed: bytes | memoryview) -> bool:
    """Whether a packed state has model tensors, with which its client is then scored."""
    return _names_model(bytes(packed[8 : 8 + int.from_bytes(packed[:8], "little")]))


@lru_cache(maxsize=16)
def _names_model(header: bytes) -> bool:
    return any(name.startswith("tensors/model/") for name in json.loads(header))


class States(MutableMapping[str, Tensors]):
    """Packed states, unpacked when asked for. What is assigned goes to `changed` alone."""

    def __init__(self, packed: Mapping[str, bytes]) -> None:
        self.changed: dict[str, bytes] = {}
        self.packed = ChainMap(self.changed, cast(Any, packed))

    def __getitem__(self, name: str) -> Tensors:
        packed = bytes(self.packed[name])  # one from another process lies in its frame until now
        try:
            return wire.decode(packed, State).tensors
        except ValueError:
            raise CoveyError(
                f"The checkpoint with the state of {name!r} is damaged. Restore it from a copy."
            ) from None

    def __setitem__(self, name: str, tensors: Tensors) -> None:
        self.changed[name] = pack(tensors)

    def __delitem__(self, name: str) -> None:
        del self.changed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)
