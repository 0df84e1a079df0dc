"""Where each client's latest state lies among the checkpoints. It is read when it is needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from covey.errors import CoveyError

_SPARSE = 4  # a file is emptied once it has this many times the states that still count


@dataclass(eq=False)
class _File:
    path: Path
    count: int
    latest: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The start and the length of each state that no later file replaces."""


class Archive(Mapping[str, bytes]):
    """The packed states as of the last stored round. Memory holds only their places."""

    def __init__(self) -> None:
        self._files: list[_File] = []
        self._homes: dict[str, _File] = {}
        self.personal = False
        """Whether any client keeps model tensors of its own."""

    def __getitem__(self, name: str) -> bytes:
        home = self._homes[name]
        start, length = home.latest[name]
        try:
            with home.path.open("rb", buffering=0) as file:
                file.seek(start)
                if len(packed := file.read(length)) == length:
                    return packed
        except OSError:
            pass
        raise damaged(home.path)

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    def add(self, path: Path, start: int, names: Sequence[str], lengths: Sequence[int]) -> None:
        """Take in a later file, in which these states lie end to end from `start`."""
        self._files.append(file := _File(path, len(names)))
        for name, length in zip(names, lengths, strict=True):
            if home := self._homes.get(name):
                del home.latest[name]
            self._homes[name], file.latest[name] = file, (start, length)
            start += length

    def stragglers(self, changed: Mapping[str, bytes]) -> dict[str, bytes]:
        """The few states that keep the emptiest file alive, to be written again.

        When few clients are drawn, the last of a round's may wait hundreds of rounds.
        """
        alive = [file for file in self._files if file.latest]
        file = min(alive, key=lambda it: len(it.latest) / it.count, default=None)
        if not file or _SPARSE * len(file.latest) > file.count:
            return {}
        return {name: self[name] for name in file.latest if name not in changed}

    def needed(self, replaced: Mapping[str, bytes]) -> list[Path]:
        """The files that will still hold some client's latest state, once these are stored."""
        return [it.path for it in self._files if any(name not in replaced for name in it.latest)]

    def prune(self) -> None:
        """Delete each file that holds no client's latest state, but for the last."""
        for file in [file for file in self._files[:-1] if not file.latest]:
            file.path.unlink(missing_ok=True)
            self._files.remove(file)


def damaged(path: Path) -> CoveyError:
    """The error for a checkpoint that cannot be read."""
    return CoveyError(f"{path} is missing or damaged. Restore it from a copy, or start a new run.")
