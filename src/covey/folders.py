"""The files in a user's folder, whichever system wrote their names."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from covey.errors import CoveyError
from covey.text import folded

_SYSTEM_NAMES = {
    *("__macosx", "icon\r", "lost+found", "@eadir"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
}


class File(NamedTuple):
    """A file, its plain path within the folder that was walked, and whether it is a stray."""

    name: str
    path: Path
    stray: bool


def is_stray(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def plain_path(text: str) -> str:
    """One spelling for each accent."""
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="backslashreplace"))


def walk(
    folder: Path, *, deep: bool = True, strays: bool = False, order: Callable[[str], Any] = str
) -> Iterator[File]:
    """Every file, in the `order` of the names. If not `deep`, a folder counts as a file."""

    def below(place: Path, prefix: str, hidden: bool, above: frozenset[Path]) -> Iterator[File]:
        if (real := place.resolve()) in above:  # a link back up the tree
            return
        try:
            with os.scandir(place) as scan:
                entries = [(plain_path(it.name), it) for it in scan]
        except OSError as error:
            if hidden:
                return
            raise CoveyError(f"{place} cannot be listed: {error.strerror}.") from None
        for name, entry in sorted(entries, key=lambda it: order(it[0])):
            if (stray := hidden or is_stray(name)) and not strays:
                continue
            if deep and (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                yield from below(place / entry.name, f"{prefix}{name}/", stray, above | {real})
            else:
                yield File(prefix + name, place / entry.name, stray)

    return below(folder, "", False, frozenset())


def locate(folder: Path, name: str | os.PathLike[str]) -> Path:
    """The path that someone means who typed `name`, starting at `folder`. It need not exist.

    Where nothing has that very name, a backslash may stand for a slash, and each part for the one
    entry that is spelled like it.
    """
    return locate_all(folder, [name])[0]


def locate_all(folder: Path, names: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The same for many names, with each folder listed at most once."""

    @cache
    def entries(place: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        with suppress(OSError, ValueError):
            for entry in place.iterdir():
                found.setdefault(folded(entry.name), []).append(entry)
        return found

    def located(name: str) -> Path:
        if os.path.lexists(exact := folder / name):
            return exact
        place = folder
        for part in Path(name.replace("\\", "/")).parts:
            alike = [] if os.path.lexists(place / part) else entries(place).get(folded(part), [])
            place = alike[0] if len(alike) == 1 else place / part
        return place

    return [located(os.fspath(name)) for name in names]
