"""Take part in a served run, as one device."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from covey.api.result import FilePath
from covey.clients.policy import Floor
from covey.clients.runtime import tuned
from covey.devices import disclosure, outcome
from covey.devices.home import Home
from covey.devices.member import Choices, Member, farewell
from covey.errors import CoveyError
from covey.fleets.network.connection import Connection, Forgotten
from covey.fleets.network.invitations import Invitation
from covey.models.building import ModelSource, OnBatch, UserCode
from covey.strategies import Strategy

log = logging.getLogger("covey")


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
    max_delta: float | None = None,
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
        max_epsilon: With `max_delta`, by default 1e-5, the least privacy to accept.
        ca: Trust what this authority signed, in place of the invitation's certificate.
        dry_run: Send no data, and write a page of all that would be sent.
        accept_changes: Agree to an experiment that differs from the one first seen.
        report: At the end, train alone too, and write a page that compares.
    """
    invited = Invitation.read(Path(invitation).expanduser())
    home = Home(Path(state).expanduser().absolute(), invited.run, invited.name)
    connection = Connection(invited, Path(ca) if ca else None)
    floor = Floor.of(max_epsilon, max_delta)
    code = UserCode(model, loss)
    choices = Choices(data, test, code, strategy, set or {}, rename or {}, evaluate_only, floor)
    with home.open(), connection.open():
        offered = home.membership.terms
        if not (offered and home.membership.finished) or accept_changes or dry_run:
            offered = connection.terms(30 if dry_run else math.inf)
        reviews = dry_run and not home.membership.trained
        member = Member(home, offered, choices, accept_changes or reviews)
        if dry_run:
            return Joined(
                disclosure.write(home.path, invited, offered, member.hello, member.host, floor)
            )
        with tuned(1, member.host.experiment.device):
            _take_part(connection, home, member)
        outcome.fine_tune(home.path, member.site)
        page = outcome.compare(home.path, member.site) if report else None
    return Joined(page, home.path / outcome.MODEL)


def _take_part(connection: Connection, home: Home, member: Member) -> None:
    while not home.membership.finished:
        connection.join(member.greeting())
        log.warning("Joined as %s.", member.device.name)
        try:
            while not home.membership.finished:
                order, content = connection.task()
                began = perf_counter()
                answer = member.answer(order, content)
                last = home.membership.finished  # which the server need not stay to hear
                with suppress(*(CoveyError, Forgotten) * last):
                    connection.answer(
                        order, answer, perf_counter() - began, 0 if last else math.inf
                    )
        except Forgotten:
            home.hold_to(connection.terms(), accept_changes=False)
        except CoveyError as error:
            connection.leave(farewell(home, error))
            raise
