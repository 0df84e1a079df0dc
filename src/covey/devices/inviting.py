"""Let devices into a run, and shut them out."""

import logging
from pathlib import Path

from covey.api.result import FilePath
from covey.errors import CoveyError
from covey.fleets.network import certificates
from covey.fleets.network.invitations import Vault
from covey.runs.folder import SERVER, RunFolder

log = logging.getLogger("covey")


def invite(
    name: str, *, out: FilePath, url: str, cert: FilePath | None = None, key: FilePath | None = None
) -> str:
    """A device's invitation, which holds its secret: pass it on privately.

    Args:
        out: The folder of the run that will be served, or is.
        url: Where the device will find the server, such as `https://10.0.0.5:8443`.
        cert: Your own PEM certificate, with its `key`. By default the server makes one.
    """
    folder = RunFolder(out)
    folder.check_free(resume=True)
    vault = Vault(folder.path / SERVER)
    if folder.started and not vault.devices():
        raise CoveyError(f"{folder.path} holds a simulated run. Choose a new folder for --out.")
    invitation, again = vault.invite(name, url, own_certificate(cert, key))
    if again:
        log.warning("%s was invited before. That invitation no longer works.", name)
    return invitation.text()


def revoke(name: str, *, out: FilePath) -> None:
    """Shut a device out, at once if the run is being served."""
    Vault(RunFolder(out).path / SERVER).revoke(name)


def own_certificate(cert: FilePath | None, key: FilePath | None) -> bytes | None:
    """The user's certificate and key, if there are any."""
    if key and not cert:
        raise CoveyError("--key has no effect without --cert.")
    return certificates.read(Path(cert), Path(key) if key else None) if cert else None
