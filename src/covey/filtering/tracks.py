"""What the fog knows of one session of one device, and so which values it may confirm."""

from typing import Literal, NamedTuple

import numpy as np

from covey.filtering.plans import CHANNEL, WIDTH, expected, follow
from covey.filtering.settings import MOST_SILENT
from covey.filtering.wire import MalformedError, Packet

Status = Literal["confirmed", "missing", "provisional", "unknown"]


class Value(NamedTuple):
    """A line of the fog's reconstruction."""

    device: str
    session: int
    channel: str
    """Empty for an unknown stretch of every channel."""
    reading: int
    """Counted from 0 in each session."""
    readings: int | None
    """1 for a value. An unknown stretch may be longer, or None if its end is not known."""
    value: float | None
    delta: float | None
    status: Status


class Piece(NamedTuple):
    """Consecutive readings for the matrix, with NaN for those that are not confirmed."""

    first: int
    values: np.ndarray
    kinds: np.ndarray


class Position(NamedTuple):
    """What a fog that restarts needs of a session. It has no plans, as packets may be missed."""

    device: str
    session: int
    readings: int
    over: bool
    names: tuple[str, ...] = ()
    epoch: int = -1
    deltas: tuple[float, ...] = ()


class Track:
    """A value is confirmed only if every packet since the one with its plan has arrived."""

    def __init__(self, device: str, session: int) -> None:
        self.device, self.session, self.readings = device, session, 0
        self.names: tuple[str, ...] = ()
        self.ended = self.silent = False
        self._sequence = self._epoch = -1
        self._deltas: list[float] = []
        self._known: list[bool] = []
        self._plans = np.empty((0, WIDTH))

    @staticmethod
    def at(position: Position) -> "Track":
        """The session as an earlier fog left it."""
        track = Track(position.device, position.session)
        track._name(position.names)
        track.readings, track.silent = position.readings, position.over
        if len(position.deltas) == len(position.names):  # or else the device is asked again
            track._epoch, track._deltas = position.epoch, list(position.deltas)
        track._sequence = -2  # which no packet follows on from
        return track

    @property
    def position(self) -> Position:
        over, terms = self.ended or self.silent, (self.names, self._epoch, tuple(self._deltas))
        return Position(self.device, self.session, self.readings, over, *terms)

    @property
    def in_step(self) -> bool:
        """Whether the fog has every channel's plan."""
        return bool(self._known) and all(self._known)

    def is_stale(self, packet: Packet) -> bool:
        """Whether a packet is a repeat, or comes after its readings were given up."""
        return self.ended or packet.sequence <= self._sequence or packet.readings < self.readings

    def take(self, packet: Packet) -> tuple[list[Value], Piece | None]:
        """The readings that a new packet settles, one way or the other."""
        self._check(packet)
        first, count = self.readings, packet.readings - self.readings
        if packet.names and not self.names:
            self._name(packet.names)
        unbroken = packet.sequence == self._sequence + 1 and count <= MOST_SILENT
        if not unbroken or (not count and (len(packet.plans) or packet.deltas is not None)):
            self._known = [False] * len(self.names)
        self._sequence, self.readings = packet.sequence, packet.readings
        self.ended, self.silent = packet.last, False

        # The packet's δ and plans hold from its last reading on, and the old ones until then.
        before = self._known, self._deltas
        if packet.deltas is not None and self.names:
            self._deltas, self._epoch = packet.deltas.tolist(), packet.epoch
        if packet.epoch != self._epoch:
            self._known = [False] * len(self.names)
        elif count and not self.in_step:
            fresh = packet.plans[:, CHANNEL].tolist()
            self._known = [known or at in fresh for at, known in enumerate(self._known)]
        if not count:
            return [], None

        lines, lost = [], 0
        if not any(before[0]):
            lost = count - any(self._known)
            lines += [self._unknown(first, lost)] * bool(lost)
            if lost == count:
                return lines, None
        values = np.empty((count - lost, len(self.names)))
        kinds = np.zeros(values.shape, np.uint8)
        follow(self._plans, packet.plans, first + lost, values, kinds)
        for reading, row in enumerate(values.tolist(), first + lost):
            known, deltas = (self._known, self._deltas) if reading == self.readings - 1 else before
            for name, value, sure, delta in zip(self.names, row, known, deltas, strict=True):
                lines.append(self._line(name, reading, value, delta, "confirmed", sure))
        if not (all(before[0]) and self.in_step):
            values[:-1, np.logical_not(before[0])] = np.nan
            values[-1, np.logical_not(self._known)] = np.nan
        return lines, Piece(first + lost, values, kinds)

    def fall_silent(self) -> list[Value]:
        """Note that the device may be dead. Its plans are kept, in case nothing was lost."""
        if self.ended or self.silent:
            return []
        self.silent = True
        return [self._unknown(self.readings, None)]

    def current(self, ahead: int) -> list[Value]:
        """Each channel, `ahead` readings after the last that a packet vouched for."""
        if self.silent or not any(self._known):
            return [self._unknown(self.readings, None)]
        ahead = 0 if self.ended else ahead
        reading = self.readings - 1 + ahead
        return [
            self._line(
                name,
                reading,
                expected(self._plans, at, reading),
                self._deltas[at],
                "provisional" if ahead else "confirmed",
                self._known[at],
            )
            for at, name in enumerate(self.names)
        ]

    def _name(self, names: tuple[str, ...]) -> None:
        self.names, self._known = names, [False] * len(names)
        self._plans = np.zeros((len(names), WIDTH))

    def _check(self, packet: Packet) -> None:
        names = self.names or packet.names
        if names and (
            (packet.names or names) != names
            or (packet.deltas is not None and len(packet.deltas) != len(names))
            or (packet.models is not None and len(packet.models) != len(names))
            or (len(packet.plans) and packet.plans[-1, CHANNEL] >= len(names))
        ):
            raise MalformedError("A message is malformed: it does not fit the device's channels.")

    def _line(
        self,
        name: str,
        reading: int,
        value: float,
        delta: float,
        status: Status,
        known: bool,
    ) -> Value:
        if not known:
            return Value(self.device, self.session, name, reading, 1, None, None, "unknown")
        if value != value:
            blank: Status = "missing" if status == "confirmed" else status
            return Value(self.device, self.session, name, reading, 1, None, delta, blank)
        return Value(self.device, self.session, name, reading, 1, value, delta, status)

    def _unknown(self, first: int, count: int | None) -> Value:
        return Value(self.device, self.session, "", first, count, None, None, "unknown")
