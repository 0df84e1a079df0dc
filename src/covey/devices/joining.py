"""Take part in a served run, as one device."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from pydantic import TypeAdapter
from safetensors import SafetensorError

from covey.api import notices
from covey.api.result import FilePath
from covey.api.simulation import Simulation
from covey.clients.device import Device
from covey.clients.host import Host
from covey.clients.journal import Journal
from covey.clients.policy import Floor
from covey.clients.runtime import tuned
from covey.devices import disclosure, outcome, terms
from covey.devices.home import Home
from covey.devices.site import load_site
from covey.errors import ClientError, CoveyError
from covey.federation.messages import Describe, Evaluate, Holdings, Measure, Setup, Train
from covey.federation.orders import Done, Finish
from covey.fleets.network.connection import Connection, Forgotten
from covey.fleets.network.invitations import Invitation
from covey.fleets.network.protocol import Hello
from covey.fleets.processes import cores
from covey.models.building import ModelSource, OnBatch, UserCode
from covey.strategies import Strategy
from covey.updates import wire

log = logging.getLogger("covey")

_HELLO = TypeAdapter(Hello)


@dataclass(frozen=True)
class Joined:
    """What a device is left with.

    Attributes:
        page: The site's report, or after a dry run the page of what would leave.
        model: A run folder with the final model, for `predict` and `export`.
    """

    page: Path | None
    model: Path | None = None


def join(
    invitation: FilePath,
    *,
    data: Any,
    state: FilePath,
    test: Any = None,
    model: ModelSource | None = None,
    loss: OnBatch | None = None,
    strategy: Strategy | None = None,
    set: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    evaluate_only: bool = False,
    max_epsilon: float | None = None,
    max_delta: float = 1e-5,
    ca: FilePath | None = None,
    dry_run: bool = False,
    accept_changes: bool = False,
    report: bool = True,
) -> Joined:
    """Train with the server that sent the invitation, until the run ends.

    Args:
        data: This site's file or folder, or its samples, as for one client of `covey.run`.
        state: A folder of this device's own for this run. Give it again after a restart.
        set: Overrides for how this site's files lie, such as `data.pattern`.
        rename: The experiment's name for each of this site's classes that differs.
        max_epsilon: With `max_delta`, the least privacy to accept.
        ca: Trust what this authority signed, in place of the invitation's certificate.
        dry_run: Send no data, and write a page of all that would be sent.
        accept_changes: Agree to an experiment that differs from the one first seen.
        report: At the end, train alone too, and write a page that compares.
    """
    invited = Invitation.read(Path(invitation).expanduser())
    home, own = Home(Path(state).expanduser().absolute(), invited), dict(set or {})
    connection = Connection(invited, Path(ca) if ca else None)
    floor = None if max_epsilon is None else Floor(max_epsilon, max_delta)
    given = {side: it for side, it in (("train", data), ("test", test)) if it is not None}
    if isinstance(data, str | os.PathLike):
        if not Path(data).expanduser().exists():
            raise CoveyError(f"--data: {data} does not exist.")
        own["data.path"] = os.fspath(given.pop("train"))
    code = {"model.factory": model, "strategy.factory": strategy, "loss": loss}
    with home.open(), connection.open():
        offered = home.membership.terms
        if not (offered and home.membership.finished) or accept_changes or dry_run:
            offered = connection.terms(patient=not dry_run)
        settings = terms.accept(offered, own, [key for key, it in code.items() if it is not None])
        settings = settings.fill("fleet", workers=cores())
        if floor:
            floor.check(settings)
        home.hold_to(offered, accept_changes or (dry_run and not home.membership.trained))
        loaded = load_site(settings, given, invited.name, rename or {}, evaluate_only)
        notices.mention_files(loaded.findings)
        site = Simulation(loaded, UserCode(model, loss), None, strategy)
        experiment, own_code, own_strategy = site.resolve()
        secret = home.secret() if experiment.privacy else None
        host = Host(experiment, own_code, own_strategy.correction, secret, loaded.clients)
        described = host.handle(Describe(), [invited.name])
        assert isinstance(described, Holdings)
        resolved = terms.resolved(settings, loaded.experiment)
        hello = Hello(offered.digest, described.by_client[invited.name], resolved, loaded.split)
        if dry_run:
            return Joined(disclosure.write(home.path, invited, offered, hello, host, floor))
        with tuned(1, experiment.device):
            if not home.membership.finished:
                device = Device(host, own_strategy, Journal(home.path / "journal"), floor)
                _take_part(connection, home, hello, device, site)
        del host
        outcome.fine_tune(home.path, site)
        page = outcome.compare(home.path, site) if report else None
    return Joined(page, home.path / outcome.MODEL)


def _take_part(
    connection: Connection, home: Home, hello: Hello, device: Device, site: Simulation
) -> None:
    content = _HELLO.dump_json(hello)
    while not home.membership.finished:
        home.log("hello", content, content_as_sent=_HELLO.dump_python(hello, mode="json"))
        connection.join(content)
        log.warning("Joined as %s.", device.name)
        try:
            while not home.membership.finished:
                _next_task(connection, home, device, site)
        except Forgotten:
            home.hold_to(connection.terms(), accept_changes=False)
        except CoveyError as error:
            # A traceback or a path could hold data, so the server learns only that it happened.
            reason = "training failed on it" if isinstance(error, ClientError) else "it has stopped"
            home.log("leave", reason.encode(), reason=reason)
            connection.leave(f"{reason}; its owner has the reason")
            raise


def _next_task(connection: Connection, home: Home, device: Device, site: Simulation) -> None:
    order, content = connection.task()
    began = perf_counter()
    try:
        task: Any = wire.decode(content, Measure, Setup, Train, Evaluate, Finish)
    except (ValueError, LookupError, TypeError, RuntimeError, SafetensorError):
        raise CoveyError("The server sent a malformed task.") from None
    if isinstance(task, Finish):
        if not task.error:
            outcome.keep(home.path, site, device, order, task)
            home.note(finished=True)
        with suppress(CoveyError, Forgotten):  # the server need not stay to hear it
            connection.answer(order, wire.encode(Done()), 0, patient=False)
        if task.error:
            raise CoveyError(f"The server ended the run. {task.error[:200]}")
        return
    home.note(trained=home.membership.trained or isinstance(task, Train))
    answer = device.answer(order, task)
    details = {key: getattr(task, key) for key in ("round", "split") if hasattr(task, key)}
    home.log(wire.kind_of(answer).lower(), answer, answers=type(task).__name__.lower(), **details)
    connection.answer(order, answer, seconds := perf_counter() - began)
    if isinstance(task, Train):
        log.info(
            "Round %d: trained for %.1f s, and sent %d bytes.", task.round, seconds, len(answer)
        )
