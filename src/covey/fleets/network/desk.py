"""Where the round loop's thread leaves tasks, and the devices' requests leave answers."""

import math
import secrets
from collections.abc import Callable, Mapping
from threading import Condition
from time import monotonic, time
from typing import Any, Protocol

from covey.errors import CoveyError
from covey.experiment.availability_settings import Availability
from covey.federation.messages import Evaluate, Journey, Task, Train
from covey.federation.orders import NEVER, Moment, Order
from covey.fleets.network.protocol import Hello, Terms
from covey.fleets.network.seats import Seat
from covey.fleets.remote import Arrival, Parcel
from covey.statistics.holdings import Holding
from covey.text import natural

Admit = Callable[[str, Hello, Mapping[str, Hello], bool], object]
"""Given a device, the others and whether it comes late, raises `CoveyError` if it does not fit."""

_SETUP, _FINISH = "setup", "finish"
_GLANCE = 0.2  # seconds between looks at what no request announces: silence, and revocations
_STRAGGLERS = 3.0  # seconds to wait for more devices, once a quorum has joined
_LINGER = 30.0  # seconds to keep the final model on offer for a device that has gone quiet


class Guests(Protocol):
    """Who may take part."""

    def refresh(self) -> bool:
        """Whether the list has changed since the last call."""

    def devices(self) -> dict[str, bool]:
        """Everyone who was ever on it, and whether they still are."""

    def holder(self, secret: str) -> str | None:
        """Whose credential this is."""


class Desk:
    """A `Courier`. Every public method holds the one lock."""

    def __init__(self, guests: Guests, terms: Terms, patience: Availability, admit: Admit) -> None:
        self.terms, self.most = terms, 1 << 16
        self._guests, self._patience, self._admit = guests, patience, admit
        self._changed = Condition()
        self._seats: dict[str, Seat] = {}
        self._members: dict[str, Holding] = {}
        self._setup: bytes | None = None
        self._finish: tuple[bytes, Mapping[str, Moment]] | None = None
        self._start = secrets.token_hex(8)
        self._failure: Exception | None = None
        # A slow device has longer for the final scores and the final model, though not for ever.
        self._last_deadline = patience.deadline and max(_LINGER, 3 * patience.deadline)

    # The round loop's side

    def seat_again(self, hellos: Mapping[str, Hello], done: list[str]) -> None:
        """Expect the devices of a run that is being resumed, and give them time to reconnect."""
        with self._changed:
            self._refresh()
            for name, hello in hellos.items():
                seat = self._seats.setdefault(name, Seat(name))
                seat.hello, seat.seen, seat.done = hello, time(), name in done
                self._members[name] = hello.holding

    def gather(self) -> dict[str, Hello]:
        """Wait for everyone invited, or for the quorum."""
        with self._changed:
            count, since = 0, monotonic()
            while True:
                self._refresh()
                invited = [seat for seat in self._seats.values() if seat.invited]
                joined = {it.name: it.hello for it in invited if it.hello and not it.fault}
                if len(joined) != count:
                    count, since = len(joined), monotonic()
                training = sum("train" in hello.holding.samples for hello in joined.values())
                enough = training >= (self._patience.quorum or len(invited) + 1)
                if (joined and count == len(invited)) or (
                    enough and monotonic() - since > _STRAGGLERS
                ):
                    joined = {name: joined[name] for name in sorted(joined, key=natural)}
                    self._members = {name: hello.holding for name, hello in joined.items()}
                    return joined
                self._wait()

    def holdings(self) -> dict[str, Holding]:
        """What each device of the run holds."""
        with self._changed:
            return dict(self._members)

    def set_up(self, content: bytes) -> None:
        """Offer this before any other task."""
        with self._changed:
            self._setup = content
            self._wake_all()

    def ask(self, task: Task, parcels: Mapping[str, Parcel], most: int) -> dict[str, Arrival]:
        """Wait for every answer; or, given a quorum or a deadline, for those that can be had."""
        quorum, deadline, began = self._patience.quorum, self._patience.deadline, monotonic()
        trains = isinstance(task, Train) and not task.offline
        least = min(quorum or 1, len(parcels)) if trains else 0 if isinstance(task, Train) else 1
        if isinstance(task, Evaluate):
            least, deadline = 0, self._last_deadline if task.split == "test" else deadline
        with self._changed:
            self.most, seats = most, [self._seats[name] for name in parcels]
            for seat in seats:
                seat.parcel, seat.handed, seat.arrival = parcels[seat.name], None, None
                seat.asked = "training" if isinstance(task, Train) else "scoring"
                seat.wake()
            awaited = seats
            while awaited := [seat for seat in awaited if seat.invited and not seat.arrival]:
                left = began + deadline - monotonic() if deadline else _GLANCE
                hopeless = (quorum or self._patience.deadline) and not any(
                    it.there for it in awaited
                )
                if (left <= 0 or hopeless) and sum(bool(it.arrival) for it in seats) >= least:
                    break
                self._wait(left if left > 0 else _GLANCE)
            if trains and seats and not any(seat.invited for seat in self._seats.values()):
                raise CoveyError("Every device's invitation has been revoked.")
            arrivals = {it.name: it.arrival for it in seats if it.arrival and it.invited}
            for seat in seats:
                if isinstance(task, Train) and seat.arrival:
                    seat.round = task.round
                seat.parcel = seat.handed = seat.arrival = None
            return arrivals

    def finish(self, content: bytes, kept: Mapping[str, Moment], linger: bool) -> list[str]:
        """Offer the last task until everyone has it, and return those who did not come for it."""
        with self._changed:
            self._finish, until = (content, kept), monotonic() + _LINGER * linger
            self._wake_all()
            at_most = until + (self._last_deadline or math.inf)
            while left := [
                it for it in self._seats.values() if it.invited and it.hello and not it.done
            ]:
                if monotonic() > (at_most if any(seat.there for seat in left) else until):
                    break
                self._wait()
            return [seat.name for seat in left]

    def shown(self) -> list[dict[str, Any]]:
        """Each device's state."""
        with self._changed:
            self._refresh()
            return [self._seats[name].shown() for name in sorted(self._seats, key=natural)]

    # The devices' side

    def identify(self, secret: str) -> Seat | None:
        """The seat that a secret opens."""
        with self._changed:
            self._refresh()
            name = self._guests.holder(secret)
            return None if name is None else self._seats[name]

    def join(self, seat: Seat, hello: Hello) -> str:
        """Let a process speak for a device, in place of any before it, and name its session."""
        with self._changed:
            for gone in () if self._members else self._seats.values():
                if not gone.there:  # before the start, what it said no longer binds the others
                    gone.hello = gone.session = None
            others = {it.name: it.hello for it in self._seats.values() if it.hello and it.invited}
            others.pop(seat.name, None)
            try:
                if hello.terms != self.terms.digest:
                    raise CoveyError("It accepted another experiment than this one.")
                if self._members.get(seat.name, hello.holding) != hello.holding:
                    raise CoveyError("Its data has changed since it joined this run.")
                if seat.name not in self._members:
                    self._admit(seat.name, hello, others, bool(self._members))
            except CoveyError as error:
                if not seat.there:
                    seat.fault = str(error)
                raise
            seat.hello, seat.fault, seat.seen, seat.handed = hello, None, time(), None
            seat.session = f"{self._start}-{secrets.token_hex(8)}"
            seat.ready = seat.trained = seat.done = False
            if self._members:
                self._members[seat.name] = hello.holding
            seat.wake()
            self._changed.notify()
            return seat.session

    def hear(self, seat: Seat, session: str) -> bool:
        """Note a sign of life. Return whether this server knows the session at all."""
        with self._changed:
            if session == seat.session:
                seat.seen = time()
            elif seat.session and session.startswith(self._start):
                raise CoveyError("Another process has joined with this invitation.")
            return session == seat.session

    def next(self, seat: Seat) -> tuple[Order, bytes] | None:
        """The device's task, for as long as it has not answered it."""
        with self._changed:
            seat.work = "waiting"
            if self._setup and not seat.ready:
                return Order(_SETUP), self._setup
            if self._finish:
                moment = self._finish[1].get(seat.name, NEVER)
                return Order(_FINISH, counted=moment, kept=moment), self._finish[0]
            if not seat.parcel or seat.arrival:
                return None
            parcel, seat.work = seat.parcel, seat.asked
            content = parcel.fresh if parcel.fresh and not seat.trained else parcel.content
            seat.handed, seat.bytes_down = (
                (monotonic(), len(content)),
                seat.bytes_down + len(content),
            )
            return parcel.order, content

    def take(self, seat: Seat, ticket: str, content: bytes | None, seconds: float) -> None:
        """Keep the first answer to the open task. Any other is a repeat, or too late."""
        with self._changed:
            seat.work = "waiting"
            seat.ready |= ticket == _SETUP and bool(self._setup)
            seat.done |= ticket == _FINISH and bool(self._finish)
            seat.bytes_up += len(content or b"")
            if (
                seat.parcel
                and seat.handed
                and ticket == seat.parcel.order.ticket
                and not seat.arrival
            ):
                whole = monotonic() - seat.handed[0]
                compute = min(seconds, whole) if seconds > 0 else 0.0
                journey = Journey(seat.name, seat.handed[1], compute, whole - compute)
                seat.arrival = Arrival(content, journey)
                seat.trained |= bool(seat.parcel.fresh)
            self._changed.notify()

    def leave(self, seat: Seat, reason: str) -> None:
        """Note that a device has given up. It may join again."""
        with self._changed:
            seat.fault, seat.session = "".join(filter(str.isprintable, reason[:300])), None
            self._changed.notify()

    def fail(self, error: Exception) -> None:
        """Have the round loop raise this, in place of waiting on."""
        with self._changed:
            self._failure = error
            self._changed.notify()

    def _wait(self, seconds: float = _GLANCE) -> None:
        if self._failure:
            raise self._failure
        self._changed.wait(min(seconds, _GLANCE))
        self._refresh()

    def _refresh(self) -> None:
        if self._guests.refresh():
            for name, valid in self._guests.devices().items():
                self._seats.setdefault(name, Seat(name)).invited = valid

    def _wake_all(self) -> None:
        for seat in self._seats.values():
            seat.wake()
