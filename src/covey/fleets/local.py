"""Simulated clients on this machine's cores: one host in this process, and one in each worker."""

import heapq
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

from covey.clients.host import Host
from covey.clients.runtime import tuned
from covey.data import deferred
from covey.errors import ClientError
from covey.federation.messages import Confirm, Reply, Task
from covey.fleets import channel, moving, processes
from covey.fleets.keeping import Keeper, answer
from covey.fleets.processes import Inbox, Worker
from covey.runs.archive import Archive
from covey.updates import wire

log = logging.getLogger("covey")


class LocalFleet:
    """Each client stays with one host for the whole run, so its data moves only once."""

    real = False

    def __init__(self, whole: Host, inbox: Inbox, archive: Archive) -> None:
        self._names, self._shelves = list(whole.clients), moving.shelves(whole)
        self._inbox, self._keeper = inbox, Keeper(archive)
        self._home: dict[str, int] = {}
        self._places: list[Host | Worker] = []
        self._waiting = 0
        self._arrived: list[Reply] = []

    def clients(self) -> list[str]:
        """Who is there, in a fixed order."""
        return self._names

    def exchange(self, task: Task, clients: Sequence[str]) -> Iterator[Reply]:
        """Start the workers on their clients, do this process's share, then collect."""
        if isinstance(task, Confirm):
            yield self._keeper.confirm(task, clients)
            return
        shares: dict[Host | Worker, list[str]] = {}
        for name in clients:
            shares.setdefault(self._places[self._home[name]], []).append(name)
        encoded: list[memoryview] = []
        for place, names in shares.items():
            if isinstance(place, Worker):
                encoded = encoded or wire.pieces(task)
                self._send(place, encoded, names, self._keeper.lend(task, names))
        for place, names in shares.items():
            if isinstance(place, Host):
                reply, changed = answer(place, task, names, self._keeper.view(task))
                self._keeper.take_back(changed)
                yield reply
        while self._waiting or self._arrived:
            if not self._arrived:
                self._receive()
            yield self._arrived.pop()

    def add(self, host: Host, worker: Worker | None, threads: int) -> None:
        """Place a host on a worker, or else in this process."""
        self._home |= dict.fromkeys(host.clients, len(self._places))
        if worker and self._open(worker, host, threads):
            for part in moving.parts(host.clients, self._shelves):
                self._call(worker, ("clients", None), [part])
            self._places.append(worker)
            return
        arrivals = moving.Arrivals(host)
        for part in moving.parts(host.clients, shelved=True) if self._shelves else ():
            arrivals.take(part)
        self._places.append(replace(host, interrupt=self._look))

    def _open(self, worker: Worker, host: Host, threads: int) -> bool:
        """Send all of a host but its arrays, and return whether that could be done."""
        rest = {name: data for name, data in host.clients.items() if not deferred.arrays_only(data)}
        setting = (sys.path, os.getcwd(), (threads, host.experiment.device))  # noqa: PTH109
        try:
            self._call(worker, ("open", setting), channel.pack(replace(host, clients=rest)))
        except Exception as error:  # the sums keep their order, so only the time changes
            reason = str(error).strip().splitlines()[-1:]
            log.warning("Your model or data cannot go to another core: %s", "".join(reason))
            return False
        return True

    def _call(self, worker: Worker, head: object, body: channel.Frames) -> None:
        worker.send([*channel.pack(head), *body])
        self._waiting += 1
        self._receive()

    def _send(
        self, worker: Worker, task: list[memoryview], names: list[str], lent: dict[str, bytes]
    ) -> None:
        worker.send([*channel.pack(("task", (names, [*lent]))), task, *lent.values()])
        self._waiting += 1

    def _look(self) -> None:
        """Raise a worker's error now, and not after this process's own share."""
        while not self._inbox.empty():
            self._receive()

    def _receive(self) -> None:
        worker, frames = self._inbox.get()
        self._waiting -= 1
        if frames is None:
            raise ClientError(
                f"A worker ended with code {worker.process.wait()}. If memory ran out, lower "
                "fleet.workers, and go on with --resume."
            )
        if isinstance(changed := channel.unpack(frames[:1]), Exception):
            raise changed
        self._keeper.take_back(dict(zip(changed, frames[2:], strict=True)))
        self._arrived += [wire.view(frame, *get_args(Reply)) for frame in frames[1:2]]


@contextmanager
def local_fleet(whole: Host, archive: Archive) -> Iterator[LocalFleet]:
    """Spread a host's clients over `fleet.workers` cores, taking them out of `whole`."""
    cores, device = whole.experiment.fleet.workers or 1, whole.experiment.device
    shares = balance(whole, 1 if device != "cpu" else min(cores, len(whole.clients)))
    threads, inbox = cores // len(shares), Inbox()
    fleet = LocalFleet(whole, inbox, archive)
    workers = processes.borrow(len(shares) - 1, inbox)
    try:
        with tuned(threads, device):
            for names, worker in zip(shares, [None, *workers], strict=True):
                fleet.add(whole.hand_over(names), worker, threads)
            yield fleet
    except BaseException:
        for worker in workers:
            worker.kill()
        raise
    for worker in workers:
        worker.send(channel.pack(("close", None)))
    processes.give_back(workers)


def balance(whole: Host, count: int) -> list[list[str]]:
    """Give each client, largest first, to the host with the least to train and then to score."""
    counts = ((name, deferred.sizes(data)) for name, data in whole.clients.items())
    sizes = {name: (own.get("train", 0), sum(own.values())) for name, own in counts}
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [(0, 0, number) for number in range(count)]
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        training, everything, number = loads[0]
        shares[number].append(name)
        heapq.heapreplace(loads, (training + sizes[name][0], everything + sizes[name][1], number))
    return shares
