"""Serve a run to real devices, through the same round loop as a simulation."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from covey.api.result import FilePath, OnRound, Result
from covey.devices import admission
from covey.devices.board import OnDevices
from covey.devices.conducting import Conductor
from covey.devices.inviting import own_certificate
from covey.errors import CoveyError, listing
from covey.experiment.loading import Source
from covey.experiment.schema import Experiment
from covey.federation import availability
from covey.fleets.network import routes
from covey.fleets.network.invitations import Vault
from covey.models.building import ModelSource, OnBatch, UserCode
from covey.runs.folder import SERVER, RunFolder
from covey.strategies import Strategy

log = logging.getLogger("covey")


def serve(
    experiment: Source,
    *,
    out: FilePath,
    listen: str,
    set: Mapping[str, Any] | None = None,
    model: ModelSource | None = None,
    loss: OnBatch | None = None,
    strategy: Strategy | None = None,
    cert: FilePath | None = None,
    key: FilePath | None = None,
    resume: bool = False,
    on_round: OnRound | None = None,
    on_devices: OnDevices | None = None,
) -> Result:
    """Train with the devices that were invited to `out`, and hand each the final model.

    Args:
        listen: `HOST:PORT`.
        cert: Your own PEM certificate, with its `key`, in place of the one that was invited with.
        on_devices: Called twice a second, from another thread, with each device's state.

    The other arguments are those of `covey.run`. Code is never sent: a device's owner names it.
    """
    folder = RunFolder(out)
    folder.check_free(resume)
    settings = admission.for_devices(experiment, set or {}, "local")
    vault = _vault(folder, settings, own_certificate(cert, key))
    conductor = Conductor(settings, UserCode(model, loss), strategy, folder, vault)
    transport = routes.listening(conductor.desk, listen, vault.certificate)
    conductor.conduct(transport, on_round, on_devices)
    return Result(folder.path, model)


def _vault(folder: RunFolder, settings: Experiment, certificate: bytes | None) -> Vault:
    vault = Vault(folder.path / SERVER)
    if not any((invited := vault.devices()).values()):
        raise CoveyError(
            f"No device has been invited to {folder.path}. For each, run: covey invite NAME --out "
            f"{folder.path} --url https://HOST:PORT > NAME.json"
        )
    availability.check_names(settings, list(invited))
    if certificate:
        vault.take(certificate)
    if outdated := vault.outdated():
        log.warning(
            "The invitations of %s pin another certificate. Invite them again, unless they join "
            "with --ca.",
            listing(outdated),
        )
    return vault
