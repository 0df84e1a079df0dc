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
from covey.errors import ClientError
from covey.federation.messages import Reply, Task
from covey.fleets import channel, processes
from covey.fleets.processes import Inbox, Worker
from covey.updates import wire

log = logging.getLogger("covey")


class LocalFleet:
    """Each client stays with one host for the whole run, so its data moves only once."""

    real = False

    def __init__(self, names: list[str], inbox: Inbox) -> None:
        self._names, self._inbox = names, inbox
        self._home: dict[str, int] = {}
        self._places: list[Host | Worker] = []
        self._waiting = 0
        self._arrived: list[Reply] = []

    def clients(self) -> list[str]:
        """Who is there, in a fixed order."""
        return self._names

    def exchange(self, task: Task, clients: Sequence[str]) -> Iterator[Reply]:
        """Start the workers on their clients, do this process's share, then collect."""
        shares: dict[Host | Worker, list[str]] = {}
        for name in clients:
            shares.setdefault(self._places[self._home[name]], []).append(name)
        encoded = b""
        for place, names in shares.items():
            if isinstance(place, Worker):
                encoded = encoded or wire.encode(task)
                place.send([*channel.pack(("task", names)), encoded])
                self._waiting += 1
        for place, names in shares.items():
            if isinstance(place, Host):
                yield place.handle(task, names)
        while self._waiting or self._arrived:
            if not self._arrived:
                self._receive()
            yield self._arrived.pop()

    def add(self, host: Host, worker: Worker | None, threads: int) -> None:
        """Place a host on a worker, or else in this process."""
        self._home |= dict.fromkeys(host.clients, len(self._places))
        if worker:
            try:
                setting = (sys.path, os.getcwd(), (threads, host.experiment.device))  # noqa: PTH109
                worker.send([*channel.pack(("open", setting)), *channel.pack(host)])
                self._waiting += 1
                self._receive()
                self._places.append(worker)
                return
            except Exception as error:  # the sums keep their order, so only the time changes
                reason = str(error).strip().splitlines()[-1:]
                log.warning("Your model or data cannot go to another core: %s", "".join(reason))
        self._places.append(replace(host, interrupt=self._look))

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
        if error := channel.unpack(frames[:1]):
            raise error
        self._arrived += [wire.decode(frame, *get_args(Reply)) for frame in frames[1:]]


@contextmanager
def local_fleet(whole: Host) -> Iterator[LocalFleet]:
    """Spread a host's clients over `fleet.workers` cores, taking them out of `whole`."""
    cores, device = whole.experiment.fleet.workers or 1, whole.experiment.device
    shares = balance(whole, 1 if device != "cpu" else min(cores, len(whole.clients)))
    threads, inbox = cores // len(shares), Inbox()
    fleet = LocalFleet(list(whole.clients), inbox)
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
    sizes = {
        name: (len(data.get("train", ())), sum(map(len, data.values())))
        for name, data in whole.clients.items()
    }
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [(0, 0, number) for number in range(count)]
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        training, everything, number = loads[0]
        shares[number].append(name)
        heapq.heapreplace(loads, (training + sizes[name][0], everything + sizes[name][1], number))
    return shares
