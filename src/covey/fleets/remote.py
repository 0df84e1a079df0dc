"""A fleet of machines that hold their own data and state, over any means of reaching them."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import torch
from xxhash import xxh3_128_hexdigest

from covey import limits
from covey.clients.host import Host
from covey.federation import messages
from covey.federation.messages import Holdings, Journey, Kept, Reply, Statistics, Task, Train
from covey.federation.orders import NEVER, Moment, Order
from covey.federation.states import States, pack
from covey.fleets import checks
from covey.fleets.checks import Expected, Unusable
from covey.models.state import Tensors, unnest
from covey.statistics.holdings import Holding
from covey.updates import wire
from covey.updates.downlink import NOTHING, PublicCopy
from covey.updates.updates import Updates, screen


@dataclass(frozen=True)
class Parcel:
    """A task for one device.

    Attributes:
        fresh: The task for a device that has just been set up, if that differs.
    """

    order: Order
    content: bytes
    fresh: bytes | None = None


@dataclass(frozen=True)
class Arrival:
    """A device's answer, or `None` if it was too long."""

    content: bytes | None
    journey: Journey


class Courier(Protocol):
    """Reaches the devices."""

    def holdings(self) -> dict[str, Holding]:
        """What each device that has joined holds, in the order of joining the run."""

    def set_up(self, content: bytes) -> None:
        """Give this task to each device before any other, and again whenever it starts afresh."""

    def ask(self, task: Task, parcels: Mapping[str, Parcel], most: int) -> dict[str, Arrival]:
        """Deliver, and return the answers that come in time. None may pass `most` bytes."""


class RemoteFleet:
    """Encodes tasks, checks answers, and tracks which update of each device has counted."""

    real = True

    def __init__(self, courier: Courier, host: Host, stored: Mapping[str, bytes]) -> None:
        """`host` has no clients. `stored` is what `Confirm` gave to be stored."""
        self._courier, self._experiment = courier, host.experiment
        self._extras = host.correction.sends_more
        self._kept = kept_moments(stored)
        self._counted = dict(self._kept)
        self._held: dict[str, int] = {}
        """The version of the compressed download that each device is known to hold."""

    def clients(self) -> list[str]:
        """Who has joined."""
        return list(self._courier.holdings())

    def exchange(self, task: Task, clients: Sequence[str]) -> Iterator[Reply]:
        """Ask the devices, unless the answer is already here."""
        match task:
            case messages.Describe():
                holdings = self._courier.holdings()
                yield Holdings({name: holdings[name] for name in clients})
            case messages.Setup():
                self._roles, self._problem = task.roles, task.problem
                self._public = PublicCopy(self._experiment.compression, task.public, task.version)
                self._courier.set_up(wire.encode(task))
            case messages.Confirm():
                source, target = (self._kept, self._counted)[:: 1 if task.void else -1]
                target.update({name: source.get(name, NEVER) for name in clients})
                yield Kept({} if task.void else {k: _packed(self._kept[k]) for k in clients})
            case messages.Train():
                yield from self._train(task, clients)
            case _:
                yield from self._statistics(task, clients)

    def _order(self, name: str, digest: str = "") -> Order:
        moments = (known.get(name, NEVER) for known in (self._counted, self._kept))
        return Order(secrets.token_hex(8), digest, *moments)

    def _statistics(self, task: Task, clients: Sequence[str]) -> Iterator[Statistics]:
        content = wire.encode(task)
        parcels = {name: Parcel(self._order(name), content) for name in clients}
        found: dict[str, Tensors] = {}
        scored = self._problem if isinstance(task, messages.Evaluate) else None
        for name, arrival in self._courier.ask(task, parcels, limits.STATISTICS_BYTES).items():
            try:
                found[name] = checks.statistics(arrival.content or b"", scored)
            except Unusable:
                continue
        # If every device's scores are NaN, that is the model's doing, and the loop must see it.
        finite = {k: it for k, it in found.items() if all(t.isfinite().all() for t in it.values())}
        found = finite or found
        odd = checks.odd_ones(found)
        yield from (Statistics([name], own) for name, own in found.items() if name not in odd)

    def _train(self, task: Train, clients: Sequence[str]) -> Iterator[Reply]:
        model, parcels = self._parcels(task, clients)
        ordered = {name: model[name] for name in self._roles if name in model}
        parameters = frozenset(k for k, role in self._roles.items() if role.kind == "parameter")
        expected = Expected(self._experiment, task, ordered, parameters, self._extras)
        arrivals = self._courier.ask(task, parcels, checks.most_bytes(model, task.extra))
        holdings, usable, faults = self._courier.holdings(), dict[str, Updates](), dict[str, str]()
        for name, arrival in arrivals.items():
            yield arrival.journey
            try:
                if arrival.content is None:
                    raise Unusable("its message is too long")
                updates = expected.updates(name, arrival.content, holdings[name].samples["train"])
                faults |= screen(updates).rejected
                usable[name] = updates
            except Unusable as error:
                faults[name] = str(error)
        for name in checks.odd_ones({k: it.extra for k, it in usable.items() if k not in faults}):
            faults[name] = "its strategy's tensors differ from those of the other devices"
        for name in clients if task.version is not None else ():
            sure = name in arrivals and name not in faults
            self._held[name] = self._public.version if sure else NOTHING
        for name, arrival in arrivals.items():
            if name in faults:
                yield Updates(rejected={name: faults[name]}, sent=len(arrival.content or b""))
            else:
                self._counted[name] = (task.round, task.exchange)
                yield usable[name]

    def _parcels(self, task: Train, clients: Sequence[str]) -> tuple[Tensors, dict[str, Parcel]]:
        """The shared tensors that the devices will train from, and each one's task."""
        if task.version is None:
            whole = wire.encode(task)
            digest = xxh3_128_hexdigest(whole)
            return task.model, {name: Parcel(self._order(name, digest), whole) for name in clients}
        public = self._public
        public.catch_up(task.version, task.whole, task.patches)
        whole = wire.encode(replace(task, whole=public.tensors, patches={}))
        digest, forms, parcels = xxh3_128_hexdigest(whole), {NOTHING: whole}, {}
        for name in clients:
            if (held := self._held.get(name, NOTHING)) not in forms:
                tensors, patches = public.since(held, task.patches)
                forms[held] = wire.encode(replace(task, whole=tensors, patches=patches))
            parcels[name] = Parcel(self._order(name, digest), forms[held], whole)
        return task.model | unnest("model", public.tensors), parcels


@lru_cache(maxsize=4)
def _packed(moment: Moment) -> bytes:
    return pack({"kept": torch.tensor(moment)})


def kept_moments(stored: Mapping[str, bytes]) -> dict[str, Moment]:
    """From what the run folder stores for each device: its latest update in a stored round."""
    return {k: (int(own["kept"][0]), int(own["kept"][1])) for k, own in States(stored).items()}
