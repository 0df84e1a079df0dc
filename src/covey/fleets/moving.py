"""Move clients' arrays to their host a part at a time, so that memory never holds them twice."""

import pickle
from collections.abc import Iterator

from covey.clients import shelf
from covey.clients.host import Host
from covey.clients.runtime import return_freed_memory
from covey.clients.shelf import Shelf
from covey.data.deferred import CROWD, arrays_only
from covey.data.samples import ClientData

_BYTES_A_PART = 4 << 20
_RARELY = 0.2  # the share of the clients that a round draws


def shelves(whole: Host) -> bool:
    """Whether so many clients are idle that their data is better kept on disk."""
    return len(whole.clients) >= CROWD and whole.experiment.strategy.fraction <= _RARELY


def parts(clients: dict[str, ClientData], shelved: bool) -> Iterator[bytes]:
    """Take the clients of `arrays_only` out of a mapping, for `Arrivals`.

    Data that is read on demand may be shared among clients, so it must move in one piece.
    """
    names = [name for name, data in clients.items() if arrays_only(data)]
    part, size = {}, 0
    for name in names:
        part[name] = shelf.pack(clients.pop(name))
        size += sum(len(packed) for _, packed in part[name].values())
        if size >= _BYTES_A_PART or name == names[-1]:
            yield pickle.dumps((shelved, part))
            part, size = {}, 0
            return_freed_memory()


class Arrivals:
    """Gives a host the clients in each part."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._shelf: Shelf | None = None

    def take(self, content: bytes) -> None:
        """Add one part's."""
        shelved, part = pickle.loads(content)
        if shelved:
            self._shelf = self._shelf or Shelf()
            self._host.clients |= self._shelf.stock(part)
        else:
            self._host.clients |= {
                name: {split: shelf.unpack(it) for split, (_, it) in own.items()}
                for name, own in part.items()
            }
