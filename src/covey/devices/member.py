"""One site's side of a run, however its tasks reach it."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from covey.api import notices
from covey.api.simulation import Simulation
from covey.clients.device import Device
from covey.clients.host import Host
from covey.clients.policy import Floor
from covey.devices import outcome, terms
from covey.devices.home import Home
from covey.devices.site import load_site
from covey.errors import ClientError, CoveyError
from covey.federation.messages import Evaluate, Measure, Setup, Train
from covey.federation.orders import Done, Finish, Order
from covey.fleets.network.protocol import Hello, Terms
from covey.fleets.processes import cores
from covey.models.building import UserCode
from covey.strategies import Strategy
from covey.updates import wire

log = logging.getLogger("covey")

_HELLO = TypeAdapter(Hello)


@dataclass(frozen=True)
class Choices:
    """What a site's owner decides. The attributes are the arguments of `covey.join`."""

    data: Any
    test: Any = None
    code: UserCode = field(default_factory=UserCode)
    strategy: Strategy | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    evaluate_only: bool = False
    floor: Floor | None = None

    def __post_init__(self) -> None:
        if isinstance(self.data, str | os.PathLike) and not Path(self.data).expanduser().exists():
            raise CoveyError(f"--data: {self.data} does not exist.")


class Member:
    """A site that has accepted the terms, and read its data under them."""

    def __init__(self, home: Home, offered: Terms, choices: Choices, accept_changes: bool) -> None:
        self._home, name = home, home.membership.name
        own, given = dict(choices.set), {"train": choices.data, "test": choices.test}
        if isinstance(choices.data, str | os.PathLike):
            own["data.path"] = os.fspath(given.pop("train"))
        settings = terms.accept(offered, own, terms.in_python(choices.code, choices.strategy))
        settings = settings.fill("fleet", workers=cores())
        if choices.floor:
            choices.floor.check(settings)
        home.hold_to(offered, accept_changes)
        given = {side: samples for side, samples in given.items() if samples is not None}
        loaded = load_site(settings, given, name, choices.rename, choices.evaluate_only)
        notices.mention_files(loaded.findings)
        self.site = Simulation(loaded, choices.code, None, choices.strategy)
        experiment, code, strategy = self.site.resolve()
        secret = home.secret() if experiment.privacy else None
        self.host = Host(experiment, code, strategy.correction, secret, loaded.clients)
        self.device = Device(self.host, strategy, home.path / "journal", choices.floor)
        resolved = terms.resolved(settings, loaded.experiment)
        self.hello = Hello(
            offered.digest, self.device.holding, resolved, loaded.split, loaded.findings.readings
        )

    def greeting(self) -> bytes:
        """The message that joins, once it is logged."""
        content, plain = _HELLO.dump_json(self.hello), _HELLO.dump_python(self.hello, mode="json")
        self._home.log("hello", content, content_as_sent=plain)
        return content

    def answer(self, order: Order, content: bytes) -> bytes:
        """The answer to a task, once it is logged."""
        try:
            task: Any = wire.decode(content, Measure, Setup, Train, Evaluate, Finish)
        except ValueError:
            raise CoveyError("The server sent a malformed task.") from None
        home, device = self._home, self.device
        if isinstance(task, Finish):
            if task.error:
                raise CoveyError(f"The server ended the run. {task.error[:200]}")
            outcome.keep(home.path, self.site, device, order, task)
            home.note(finished=True)
            answer = wire.encode(Done())
        else:
            home.note(trained=home.membership.trained or isinstance(task, Train))
            answer = device.answer(order, task)
        about = {key: getattr(task, key) for key in ("round", "split") if hasattr(task, key)}
        home.log(wire.kind_of(answer).lower(), answer, answers=type(task).__name__.lower(), **about)
        if isinstance(task, Train):
            log.info("Round %d: trained, and sent %d bytes.", task.round, len(answer))
        return answer


def farewell(home: Home, error: CoveyError) -> str:
    """What the server is told of an error. Its own words could hold data or paths."""
    what = "training failed on it" if isinstance(error, ClientError) else "it has stopped"
    home.log("leave", (reason := f"{what}; its owner has the reason").encode(), reason=reason)
    return reason
