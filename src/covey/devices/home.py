"""A device's state folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from covey.devices import terms
from covey.errors import CoveyError, listing
from covey.files import PARTIAL, append_line, only_writer, stored, versioned, write_atomically
from covey.fleets.network.protocol import Terms
from covey.privacy.secret import Secret

FORMAT_VERSION = 1

_OWN = ("journal", "model", "alone", "report.html", "what-leaves.html", "sent.jsonl", "privacy.key")


@dataclass(frozen=True)
class Membership:
    """`device.json`.

    Attributes:
        terms: Those that the owner reviewed or joined on.
        trained: Whether the device has gone as far as its first task.
    """

    format_version: int
    run: str
    name: str
    terms: Terms | None = None
    trained: bool = False
    finished: bool = False


_MEMBERSHIP = TypeAdapter(Membership)


class Home:
    """All that one device keeps of one run."""

    def __init__(self, path: Path, run: str, name: str) -> None:
        self.path, self._file = path, path / "device.json"
        self.membership = Membership(FORMAT_VERSION, run, name)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Be the folder's only user."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with only_writer(self.path / ".covey-device-lock", f"Another device is using {self.path}."):
            self._read()
            for folder in (self.path, self.path / "journal"):
                for partial in folder.glob(f".*{PARTIAL}"):
                    partial.unlink()
            yield

    def note(self, **changes: Any) -> None:
        """Store a change of membership."""
        if (new := replace(self.membership, **changes)) != self.membership:
            write_atomically(self._file, _MEMBERSHIP.dump_json(new, indent=1))
            self.membership = new

    def hold_to(self, offered: Terms, accept_changes: bool) -> None:
        """Refuse terms other than the first that were seen, unless the owner accepts them."""
        old = self.membership.terms
        if old and (changed := terms.changes(old, offered)):
            possible = changed.keys() == {"rounds"} or not self.membership.trained
            if not (accept_changes and possible):
                raise CoveyError(
                    f"The experiment has changed since this device first saw it: "
                    f"{listing(changed.values(), 5)}. "
                    + ("To agree, add --accept-changes." if possible else "It cannot go on.")
                )
            self.note(finished=False)
        self.note(terms=offered)

    def secret(self) -> Secret:
        """The key of this device's privacy noise. It never leaves the folder."""
        path = self.path / "privacy.key"
        if not path.exists() and not self.membership.trained:
            write_atomically(path, Secret().key, private=True)
        if len(key := path.read_bytes() if path.exists() else b"") != len(Secret().key):
            raise CoveyError(
                f"{path} is missing or damaged. Fresh noise would spend privacy twice."
            )
        return Secret(self.membership.run, key)

    def log(self, what: str, content: bytes, **details: object) -> None:
        """Record a message, before it is sent."""
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "message": what, **details}
        line |= {"bytes": len(content), "sha256": sha256(content).hexdigest()}
        append_line(self.path / "sent.jsonl", json.dumps(line) + "\n", durable=False)

    def _read(self) -> None:
        if not self._file.exists():
            if taken := [name for name in _OWN if (self.path / name).exists()]:
                raise CoveyError(f"{self.path} already has {taken[0]}. Choose a new --state.")
            return
        with stored(self._file) as text:
            versioned(text, FORMAT_VERSION, self.path)
            found = _MEMBERSHIP.validate_json(text)
        if (found.run, found.name) != (self.membership.run, self.membership.name):
            raise CoveyError(
                f"{self.path} belongs to another run or device. Choose a new folder for --state."
            )
        self.membership = found
