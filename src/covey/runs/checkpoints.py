"""One file a round, holding what that round changed.

It has the length of a `Stored` message in 8 bytes, that message, and then clients' packed states.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from covey.federation.loop import Checkpoint
from covey.federation.round import Record
from covey.federation.states import States, holds_model
from covey.files import write_atomically
from covey.models.state import Model, Role, Tensors
from covey.runs.archive import Archive, damaged
from covey.updates import wire


@dataclass(frozen=True)
class Stored:
    """The server's part. Round 0 holds every tensor of the model, and later ones the shared.

    Attributes:
        clients: Those whose states follow, each of which has so many bytes as `lengths` says.
        earlier: Under `rounds`, those whose files still hold some client's latest state, if any do.
    """

    round: int
    version: int
    roles: dict[str, Role]
    record: str
    model: Tensors
    state: Tensors
    link: Tensors
    clients: list[str]
    lengths: list[int]
    personal: bool
    earlier: Tensors


class Checkpoints:
    """Keeps round 0, the latest round, and any other that holds some client's latest state."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.archive = folder, Archive()

    def save(self, checkpoint: Checkpoint, changed: dict[str, bytes], record: Record) -> None:
        """Commit a round. Once the file is in place the round counts, whatever happens next."""
        number, model, archive = checkpoint.round, checkpoint.model, self.archive
        states = changed | archive.stragglers(changed)
        earlier = [int(path.stem.removeprefix("round-")) for path in archive.needed(states)]
        stored = Stored(
            number,
            model.version,
            {} if number else dict(model.roles),
            json.dumps(record),
            model.shared if number else model.tensors,
            checkpoint.state,
            checkpoint.link,
            list(states),
            list(map(len, states.values())),
            archive.personal or any(map(holds_model, changed.values())),
            {"rounds": torch.tensor(earlier)} if earlier else {},
        )
        message, path = wire.pieces(stored), self._path(number)
        length = sum(map(len, message))
        self._folder.mkdir(exist_ok=True)
        write_atomically(path, [length.to_bytes(8, "little"), *message, *states.values()])
        if number:
            self._take_in(path, 8 + length, stored)
            archive.prune()

    def load(self) -> tuple[Checkpoint, States, Record]:
        """The latest checkpoint, the clients' states, which stay on disk, and the record."""
        start = last = self._read(self._path(0))[1]
        for path in sorted(self._folder.glob("round-*.bin"))[1:]:
            end, last = self._read(path)
            self._take_in(path, end, last)
        for number in last.earlier.get("rounds", ()):
            if not self._path(int(number)).is_file():  # its clients would quietly start afresh
                raise damaged(self._path(int(number)))
        model = Model(start.model | last.model, start.roles, last.version)
        checkpoint = Checkpoint(last.round, model, last.state, last.link)
        return checkpoint, States(self.archive), json.loads(last.record)

    def _take_in(self, path: Path, end: int, stored: Stored) -> None:
        self.archive.add(path, end, stored.clients, stored.lengths)
        self.archive.personal = stored.personal

    def _path(self, number: int) -> Path:
        return self._folder / f"round-{number:08d}.bin"

    def _read(self, path: Path) -> tuple[int, Stored]:
        """Where a file's message ends, and that message."""
        try:
            with path.open("rb") as file:
                size, length = path.stat().st_size, int.from_bytes(file.read(8), "little")
                stored = wire.decode(file.read(min(length, size)), Stored)
        except (OSError, ValueError):
            raise damaged(path) from None
        if 8 + length + sum(stored.lengths) != size or len(stored.clients) != len(stored.lengths):
            raise damaged(path)
        return 8 + length, stored
