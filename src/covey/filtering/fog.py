"""The fog server: packets in; values, alerts and orders out. It does no input or output."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from covey import limits
from covey.errors import CoveyError
from covey.filtering import settings
from covey.filtering.averaging import Averaging, is_due
from covey.filtering.detector import Detector
from covey.filtering.matrix import Matrix
from covey.filtering.settings import SHARE, WINDOW
from covey.filtering.tolerance import Budget, window_end
from covey.filtering.tracks import Position, Track, Value
from covey.filtering.wire import Orders, Packet

_MOST_SESSIONS = 4  # of one device, so that a late packet does not disturb the current one
_ASK_AGAIN = 8  # packets: a request to resynchronise can be lost too
_MOST_ALERTS = 100_000  # waiting to be collected


class Alert(NamedTuple):
    """A row of the matrix that breaks its usual pattern, and the stream that does so most."""

    row: int
    score: float
    threshold: float
    device: str
    session: int
    channel: str
    reading: int


@dataclass(slots=True)
class _Peer:
    track: Track
    heard: float
    tracks: dict[int, Track] = field(default_factory=dict)
    astray: int = 0  # packets since it was last in step
    since: tuple[float, int] | None = None  # a time and a count of readings, to tell its rate
    advanced: float = 0.0  # when the count last grew


class Fog:
    """Reconstructs many devices' streams, in bounded memory.

    Args:
        delta: The δ to order. With neither this nor `tolerance`, each device keeps its own.
        tolerance: The relative eigenvalue error to keep within, by moving δ.
        window: The rows of the matrix between two reviews of the bound.
        share: The share of devices whose models are averaged.
        timeout: The seconds of silence after which a device's values are unknown.

    Methods that take `now` use the monotonic clock without it.
    """

    def __init__(
        self,
        delta: float | None = None,
        *,
        tolerance: float | None = None,
        window: int = WINDOW,
        share: float = SHARE,
        timeout: float = 90.0,
        seed: int = 0,
    ) -> None:
        settings.check_fog(delta, tolerance, window, share)
        self.budget = Budget(
            None if delta is None else settings.between("delta", delta, 0), tolerance
        )
        self.counts: Counter[str] = Counter()
        self._timeout = settings.between("timeout", timeout, 0.1)
        self._window = window
        self._averaging = Averaging(share, settings.whole("seed", seed, 0, 2**63 - 1))
        self._matrix, self._detector = Matrix(2 * window), Detector()
        self._peers: dict[str, _Peer] = {}
        self._quiet: dict[str, None] = {}  # devices that may be forgotten, oldest first
        self._orders: dict[str | None, Orders] = {}
        self._alerts: list[Alert] = []
        self._unreviewed: list[tuple[np.ndarray, np.ndarray]] = []
        self._reviewed = 0
        self.repeat_orders()

    def repeat_orders(self) -> None:
        """Queue what every device should know: δ, and the averaged models."""
        self._orders[None] = Orders(delta=self.budget.delta, models=dict(self._averaging.models))

    def receive(self, device: str, packet: bytes, now: float | None = None) -> list[Value]:
        """The values that a packet confirms or shows to be unknown. Bad bytes raise CoveyError."""
        found, now = Packet.decode(packet), time.monotonic() if now is None else now
        peer = self._peer(device, found.session, now)
        track = peer.tracks.get(found.session) or Track(device, found.session)
        if track.is_stale(found):
            self.counts["stale"] += 1
            return []
        before = track.readings
        lines, piece = track.take(found)
        self.counts["packets"] += 1
        self.counts["messages"] += len(found.plans)
        self.counts["heartbeats"] += not len(found.plans)
        superseded = found.session in peer.tracks or device not in self._quiet
        if track is not peer.track and track.ended and superseded:
            # A late farewell must not put an earlier session's value up as the newest.
            self._keep(peer, track)
            self._keep(peer, peer.track)
            return lines
        if track is not peer.track:
            lines = [*peer.track.fall_silent(), *lines]
            peer.track, peer.astray, peer.since = track, 0, None
            self._keep(peer, track)
        peer.heard = now
        if track.readings > before:
            peer.since, peer.advanced = peer.since or (now, track.readings), now
        self._quiet.pop(device, None)
        if track.ended:
            self._quiet[device] = None
        elif track.in_step:
            peer.astray = 0
        elif track.readings:
            if peer.astray % _ASK_AGAIN == 0:
                self._orders.setdefault(device, Orders()).resync = True
            peer.astray += 1
        if found.models is not None and track.names:
            self._averaging.add(track.names, found.models)
        if piece:
            self._matrix.put(track, piece)
            if self._matrix.overdue:
                self._analyse()
        return lines

    def lose(self, device: str) -> list[Value]:
        """Note that a device's connection broke."""
        if device not in self._peers:
            return []
        self._quiet[device] = None
        return self._peers[device].track.fall_silent()

    def advance(self, now: float | None = None) -> list[Value]:
        """Call this every second or so. It judges new rows, and gives up on silent devices."""
        oldest = (time.monotonic() if now is None else now) - self._timeout
        silent = [name for name, peer in self._peers.items() if peer.heard < oldest]
        lines = [line for name in silent for line in self.lose(name)]
        self._analyse()
        return lines

    def orders(self) -> list[tuple[str | None, bytes]]:
        """Collect what is to be sent: to one device, or with None to all, now and in future."""
        orders, self._orders = self._orders, {}
        return [(device, it.encode()) for device, it in orders.items()]

    def alerts(self) -> list[Alert]:
        """Collect the alerts raised since the last call."""
        alerts, self._alerts = self._alerts, []
        return alerts

    def current(self, now: float | None = None) -> list[Value]:
        """Each stream's value at the reading that its device has probably reached by now."""
        now, lines = time.monotonic() if now is None else now, []
        for peer in self._peers.values():
            track, ahead = peer.track, 1
            if peer.since and peer.advanced > peer.since[0]:
                rate = (track.readings - peer.since[1]) / (peer.advanced - peer.since[0])
                ahead = max(int(rate * (now - peer.advanced)), 1)
            lines += track.current(ahead)
        return lines

    def positions(self) -> list[Position]:
        """How far each session has come, for `resume`."""
        return [it.position for peer in self._peers.values() for it in peer.tracks.values()]

    def resume(self, positions: Iterable[Position]) -> None:
        """Go on from where an earlier fog stopped, so that no reading is written twice."""
        for it in positions:
            if it.device in self._peers or len(self._peers) < limits.DEVICES or self._quiet:
                peer = self._peer(it.device, it.session, time.monotonic())
                peer.track = Track.at(it)
                self._keep(peer, peer.track)
                self._quiet.pop(it.device, None)
                if it.over:
                    self._quiet[it.device] = None

    def _peer(self, device: str, session: int, now: float) -> _Peer:
        if device not in self._peers:
            settings.check_name(device, "A device's name")
            if len(self._peers) >= limits.DEVICES:
                if not self._quiet:
                    raise CoveyError(f"This fog already follows {limits.DEVICES:,} devices.")
                forgotten = next(iter(self._quiet))
                del self._quiet[forgotten], self._peers[forgotten]
            track = Track(device, session)
            self._peers[device] = _Peer(track, now, {session: track})
        return self._peers[device]

    def _keep(self, peer: _Peer, track: Track) -> None:
        peer.tracks.pop(track.session, None)
        peer.tracks[track.session] = track
        if len(peer.tracks) > _MOST_SESSIONS:
            del peer.tracks[next(iter(peer.tracks))]

    def _analyse(self) -> None:
        matrix, complete = self._matrix, self._matrix.complete()
        while matrix.released < complete:
            edge = window_end(self._reviewed, self._window)
            values, kinds = matrix.release(min(complete, edge))
            self._unreviewed.append((values, kinds))
            streams = list(matrix.columns)
            for row, score, threshold, column in self._detector.feed(values):
                device, channel = streams[column]
                session, reading = matrix.reading(device, row)
                self._alerts.append(Alert(row, score, threshold, device, session, channel, reading))
                self.counts["alerts"] += 1
            del self._alerts[:-_MOST_ALERTS]
            if matrix.released == edge:
                self._review(len(streams))

    def _review(self, streams: int) -> None:
        """Algorithm 2, at the end of a window."""
        rows = self._matrix.released - self._reviewed
        values, kinds = np.full((rows, streams), np.nan), np.zeros((rows, streams), np.uint8)
        row = 0
        for own, sent in self._unreviewed:
            place = slice(row, row := row + len(own)), slice(own.shape[1])
            values[place], kinds[place] = own, sent
        self._unreviewed, self._reviewed = [], self._matrix.released
        delta = self.budget.delta
        over = self.budget.review(values, kinds)
        if self._averaging.average() or self.budget.delta != delta:
            self.repeat_orders()
        if over or is_due(self._reviewed // self._window):
            live = [name for name in self._peers if name not in self._quiet]
            for name in self._averaging.choose(live, everyone=over):
                self._orders.setdefault(name, Orders()).report = True
