"""One file a round, holding what that round changed."""

import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from covey.errors import CoveyError
from covey.federation.loop import Checkpoint
from covey.federation.messages import Kept
from covey.federation.round import Record
from covey.files import write_atomically
from covey.models.state import Model, Role, Tensors
from covey.updates import wire


@dataclass(frozen=True)
class Stored:
    """A checkpoint file. Round 0 holds every tensor of the model, and later ones the shared."""

    round: int
    version: int
    roles: dict[str, Role]
    record: str
    model: Tensors
    state: Tensors
    link: Tensors
    clients: list[str]
    client_state: Tensors


class Checkpoints:
    """Keeps round 0, the latest round, and any other that holds some client's latest state."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest_of: dict[int, set[str]] = {}
        """For each file beyond round 0, the clients whose latest state it holds."""

    def save(self, checkpoint: Checkpoint, states: dict[str, Tensors], record: Record) -> None:
        """Commit a round. Once the file is in place the round counts, whatever happens next."""
        number, model, kept = checkpoint.round, checkpoint.model, Kept.of(states)
        stored = Stored(
            number,
            model.version,
            {} if number else dict(model.roles),
            json.dumps(record),
            model.shared if number else model.tensors,
            checkpoint.state,
            checkpoint.link,
            kept.clients,
            kept.tensors,
        )
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._path(number), wire.encode(stored))
        self._supersede(number, set(states))
        for old in [old for old, names in self._latest_of.items() if not names and old != number]:
            self._path(old).unlink(missing_ok=True)
            del self._latest_of[old]

    def load(self) -> tuple[Checkpoint, dict[str, Tensors], Record]:
        """The latest checkpoint, every client's state, and that round's record."""
        start = last = self._read(self._path(0))
        states: dict[str, Tensors] = {}
        for path in sorted(self._folder.glob("round-*.safetensors"))[1:]:
            last = self._read(path)
            states |= Kept(last.clients, last.client_state).states()
            self._supersede(last.round, set(last.clients))
        model = Model(start.model | last.model, start.roles, last.version)
        return Checkpoint(last.round, model, last.state, last.link), states, json.loads(last.record)

    def _supersede(self, number: int, clients: set[str]) -> None:
        for names in self._latest_of.values():
            names -= clients
        if number:
            self._latest_of[number] = clients

    def _path(self, number: int) -> Path:
        return self._folder / f"round-{number:08d}.safetensors"

    def _read(self, path: Path) -> Stored:
        try:
            return wire.decode(path.read_bytes(), Stored)
        except (OSError, ValueError, KeyError, SafetensorError):
            raise CoveyError(
                f"{path} is missing or damaged. Restore it from a copy, or start a new run."
            ) from None
