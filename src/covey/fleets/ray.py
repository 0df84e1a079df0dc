"""Simulated clients on a Ray cluster: long-lived actors, each with a host and its clients' data."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, get_args

from covey.clients.host import Host
from covey.clients.runtime import tuned
from covey.errors import ClientError, CoveyError
from covey.experiment.plugins import describe
from covey.federation.messages import Confirm, Reply, Setup, Task, Train
from covey.fleets import channel, cluster, keeping
from covey.fleets.local import balance
from covey.runs.archive import Archive
from covey.updates import wire
from covey.updates.downlink import PublicCopy

log = logging.getLogger("covey")

_MOST_DEATHS = 3  # of one share's actors, within one task
_WORTH_STORING = 180_000  # bytes to all actors together; less goes faster within the calls


class _Actor:
    """Runs on a node."""

    def __init__(self, frames: channel.Frames) -> None:
        self._runtime = ExitStack()
        self._host: Host = channel.unpack([bytearray(frame) for frame in frames])
        self._runtime.enter_context(tuned(1, self._host.experiment.device))

    def handle(
        self, task: bytes, names: list[str], lent: dict[str, bytes]
    ) -> tuple[bytes, dict[str, bytes]] | CoveyError:
        try:
            reply, changed = keeping.answer(
                self._host, wire.decode(task, *get_args(Task)), names, lent
            )
        except CoveyError as error:
            return error
        return wire.encode(reply), changed


@dataclass(eq=False)
class _Share:
    """Some clients. Their state comes with each task, so a new actor needs only the host.

    Attributes:
        host: A reference to the host as it began, which this process's node keeps.
    """

    host: Any
    actor: Any = None


class RayFleet:
    """Each client stays with one share for the whole run, so sums keep their order."""

    real = False

    def __init__(self, whole: Host, archive: Archive) -> None:
        settings, self._keeper = whole.experiment.fleet, keeping.Keeper(archive)
        self._ray, self._compression = cluster.connect(settings), whole.experiment.compression
        self._names, room = list(whole.clients), cluster.places(settings)
        # Shares beyond the cluster's room, as after a node's loss, double up on its cores.
        options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "enable_task_events": False}
        self._make = self._ray.remote(**options)(_Actor)
        self._needs = {"num_cpus": 1, "num_gpus": settings.gpus}
        self._home: dict[str, _Share] = {}
        self._setup: Setup | None = None
        self.shares: list[_Share] = []
        for names in balance(whole, min(settings.workers or room, len(self._names))):
            host = whole.hand_over(names)
            try:
                frames = channel.pack(host)
            except Exception as error:
                raise CoveyError(
                    f"Your model or data cannot go to Ray. {describe(error)}"
                ) from error
            stored = self._ray.put([pickle.PickleBuffer(frame) for frame in frames])
            self.shares.append(share := _Share(stored))
            self._home |= dict.fromkeys(names, share)
        free = int(self._ray.available_resources().get("CPU", 0))
        for number, share in enumerate(self.shares):
            self._start(share, reserve=number < min(room, free))

    def clients(self) -> list[str]:
        """Who is there, in a fixed order."""
        return self._names

    def exchange(self, task: Task, clients: Sequence[str]) -> Iterator[Reply]:
        """Put the task in the object store once, and have each actor do its share."""
        if isinstance(task, Confirm):
            yield self._keeper.confirm(task, clients)
            return
        ray, asked = self._ray, dict[_Share, list[str]]()
        for name in clients:
            asked.setdefault(self._home[name], []).append(name)
        content, deaths = wire.encode(task), dict.fromkeys(asked, 0)
        stored = ray.put(content) if len(content) * len(asked) > _WORTH_STORING else content

        def ask(share: _Share) -> Any:
            lent = self._keeper.lend(task, asked[share])
            return share.actor.handle.remote(stored, asked[share], lent)

        calls = {ask(share): share for share in asked}
        while calls:
            (call,), _ = ray.wait(list(calls))
            share = calls.pop(call)
            try:
                answer = ray.get(call)
            except ray.exceptions.RayError as error:
                deaths[share] += 1
                failed = isinstance(error, ray.exceptions.RayTaskError) or getattr(
                    error, "actor_init_failed", False
                )
                if failed or deaths[share] == _MOST_DEATHS:
                    raise ClientError(f"A Ray worker failed:\n{error}") from None
                log.warning("A Ray worker was lost. Its clients move to another.")
                self._start(share, reserve=False)
                calls[ask(share)] = share
                continue
            if isinstance(answer, CoveyError):
                raise answer
            self._keeper.take_back(answer[1])
            yield wire.decode(answer[0], *get_args(Reply))
        self._follow(task)

    def _start(self, share: _Share, reserve: bool) -> None:
        """Give a share a new actor, and queue what brings it up to date."""
        if share.actor:
            self._ray.kill(share.actor)
        needs = self._needs | {"num_cpus": int(reserve)}
        share.actor = self._make.options(**needs).remote(share.host)
        if self._setup:
            setup = replace(self._setup, public=self._public.tensors, version=self._public.version)
            share.actor.handle.remote(wire.encode(setup), [], {})

    def _follow(self, task: Task) -> None:
        """Keep the set-up that a new actor gets, and follow the compressed download for it."""
        if isinstance(task, Setup):
            self._setup = task
            self._public = PublicCopy(self._compression, task.public, task.version)
        elif isinstance(task, Train) and task.version is not None:
            self._public.catch_up(task.version, task.whole, task.patches)


@contextmanager
def ray_fleet(whole: Host, archive: Archive) -> Iterator[RayFleet]:
    """Spread a host's clients over the cluster, taking them out of `whole`."""
    fleet = RayFleet(whole, archive)
    try:
        with tuned(1, "cpu"):
            yield fleet
    finally:
        for share in fleet.shares:
            cluster.connect(whole.experiment.fleet).kill(share.actor)
