"""A device's state: one file for each update that may yet count."""

import re
from dataclasses import dataclass
from pathlib import Path

from covey.errors import CoveyError
from covey.federation.orders import NEVER, Moment
from covey.files import write_atomically
from covey.models.state import Tensors
from covey.updates import wire


@dataclass(frozen=True)
class Entry:
    """What one exchange left.

    Attributes:
        digest: Of the task.
        answer: The encoded answer, under the empty name.
    """

    digest: str
    state: Tensors
    answer: Tensors


class Journal:
    """Entries by moment. One that holds no state and spent no privacy stays in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        names = (
            re.fullmatch(r"round-(\d+)-(\d+)\.safetensors", it.name) for it in folder.glob("*")
        )
        self._entries: dict[Moment, Entry | None] = {
            (int(m[1]), int(m[2])): None for m in names if m
        }

    @property
    def latest(self) -> Moment:
        """Of any entry."""
        return max(self._entries, default=NEVER)

    def get(self, moment: Moment) -> Entry | None:
        """The entry of a moment, if there is one."""
        if moment in self._entries and not self._entries[moment]:
            try:
                self._entries[moment] = wire.decode(self._path(moment).read_bytes(), Entry)
            except (OSError, ValueError):
                raise CoveyError(
                    f"{self._path(moment)} is damaged. Restore it from a copy."
                ) from None
        return self._entries.get(moment)

    def put(self, moment: Moment, entry: Entry, private: bool) -> None:
        """Add an entry. If it matters, it is on disk before its answer leaves."""
        if entry.state or private or self._path(moment).exists():
            self._folder.mkdir(exist_ok=True)
            write_atomically(self._path(moment), wire.encode(entry), private=True)
        self._entries[moment] = entry

    def prune(self, round: int, kept: Moment) -> None:
        """Drop what lies before a round, but for the entry that the server stands on."""
        for moment in self._entries.keys() - {kept, self.latest}:
            if moment[0] < round:
                self._path(moment).unlink(missing_ok=True)
                del self._entries[moment]

    def _path(self, moment: Moment) -> Path:
        return self._folder / f"round-{moment[0]:08d}-{moment[1]}.safetensors"
