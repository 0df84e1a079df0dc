"""Invitations, and the server's record of them, which holds no device's secret."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from pydantic import TypeAdapter

from covey import files, limits
from covey.errors import CoveyError, suggestion
from covey.fleets.network import certificates

FORMAT_VERSION = 1
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Invitation:
    """All that one device needs to reach one run."""

    format_version: int
    run: str
    name: str
    url: str
    certificate: str
    secret: str = field(repr=False)

    def text(self) -> str:
        """As a file."""
        return json.dumps(asdict(self), indent=1) + "\n"

    @staticmethod
    def read(path: Path) -> "Invitation":
        """The invitation in a file. No message repeats any of it."""
        with path.open("rb") as file:
            content = file.read(limits.INVITATION_BYTES)
        try:
            found = TypeAdapter(Invitation).validate_python(json.loads(content))
            check_url(found.url)
            if not (found.secret.isascii() and found.secret.isalnum()):
                raise ValueError
            if not (found.name + found.run).isprintable():
                raise ValueError
        except (ValueError, RecursionError, CoveyError):
            raise CoveyError(
                f"{path} is not an invitation. Save all that `covey invite` prints, unchanged."
            ) from None
        if found.format_version > FORMAT_VERSION:
            raise CoveyError(f"{path} has format {found.format_version}. Upgrade Covey to use it.")
        return found


def check_url(url: str) -> None:
    """Refuse an address that a device could not dial."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or set(url) & set(" @?#"):
        raise CoveyError(f"--url is {url!r}. Write it as https://HOST:PORT.")


@dataclass(frozen=True)
class _Invited:
    """Fingerprints of a device's secret, and of the certificate that its invitation pins."""

    secret: str
    pins: str


@dataclass(frozen=True)
class _Record:
    run: str
    devices: dict[str, _Invited | None]


class Vault:
    """The folder `server/` of a run, which only its owner can open."""

    def __init__(self, path: Path) -> None:
        self.path, self.certificate = path, path / "certificate-and-key.pem"
        self._file = path / "invitations.json"
        self._read_at: tuple[int, int] | None = None
        self._names: dict[str, str] = {}

    def invite(self, name: str, url: str, own: bytes | None) -> tuple[Invitation, bool]:
        """A device's invitation, and whether it replaces one. `own` is the user's certificate."""
        if not (name.isprintable() and name == name.strip() and 0 < len(name) <= _LONGEST_NAME):
            raise CoveyError(
                f"A device's name takes 1 to {_LONGEST_NAME} printable characters, with no space "
                "at either end."
            )
        check_url(url)
        with self._changing() as stored:
            if len(stored["devices"].keys() | {name}) > limits.DEVICES:
                raise CoveyError(f"A run takes at most {limits.DEVICES:,} devices.")
            if own or not self.certificate.exists():
                self.take(own or certificates.make())
            secret, again = secrets.token_hex(32), bool(stored["devices"].get(name))
            pinned = certificates.public(self.certificate.read_bytes())
            stored["devices"][name] = {"secret": _hashed(secret), "pins": _hashed(pinned)}
        return Invitation(
            FORMAT_VERSION, stored["run"], name, url.rstrip("/"), pinned, secret
        ), again

    def revoke(self, name: str) -> None:
        """Shut a device out, also of a run that is being served."""
        if name not in (known := self.devices()):
            raise CoveyError(f"No device named {name!r} was invited. {suggestion(name, known)}")
        with self._changing() as stored:
            stored["devices"][name] = None

    def take(self, certificate_and_key: bytes) -> None:
        """Serve with this certificate from now on."""
        files.write_atomically(self.certificate, certificate_and_key, private=True)

    def devices(self) -> dict[str, bool]:
        """Everyone who was ever invited, and whether the invitation still holds."""
        return {name: bool(own) for name, own in self._stored()["devices"].items()}

    def outdated(self) -> list[str]:
        """The devices whose invitation pins another certificate than the present one."""
        present = _hashed(certificates.public(self.certificate.read_bytes()))
        return [k for k, own in self._stored()["devices"].items() if own and own["pins"] != present]

    def refresh(self) -> bool:
        """Take in any invitation or revocation since the last call, and say if there was one."""
        status = self._file.stat()
        if changed := self._read_at != (status.st_ino, status.st_mtime_ns):
            devices = self._stored()["devices"].items()
            self._names = {own["secret"]: name for name, own in devices if own}
            self._read_at = (status.st_ino, status.st_mtime_ns)
        return changed

    def holder(self, secret: str) -> str | None:
        """Whose secret this is."""
        return self._names.get(_hashed(secret))

    def _stored(self) -> dict[str, Any]:
        if not self._file.exists():
            return {"run": secrets.token_hex(16), "devices": {}}
        with files.stored(self._file) as text:
            return asdict(TypeAdapter(_Record).validate_json(text))

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.path / ".invitations-lock", mode=0o600):
            stored = self._stored()
            yield stored
            files.write_atomically(self._file, json.dumps(stored, indent=1), private=True)


def _hashed(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
