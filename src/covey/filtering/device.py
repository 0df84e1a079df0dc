"""The device: one reading in, and a packet or nothing out."""

import secrets
from collections.abc import Sequence

import numpy as np

from covey.errors import CoveyError
from covey.filtering import settings
from covey.filtering.filters import Filter
from covey.filtering.plans import WIDTH
from covey.filtering.predictors import NAMES
from covey.filtering.settings import HEARTBEAT, Delta
from covey.filtering.wire import Orders, Packet, pack_models

_NO_PLANS = np.empty((0, WIDTH))
_MOST_COUNTED = 2**32 - 2**24
_MOST_EPOCHS = 2**16 - 64


class Device:
    """Filters one device's readings, in constant memory. It does no input or output.

    Args:
        delta: The largest error, for all channels or for each. The fog can lower it but not raise
            it. With None, the fog's orders must come before the first reading.
        channels: A name for each value of a reading.
        heartbeat: The most readings between two packets.
        predictors: The candidates.
        delay: Decide about a reading only after this many more.

    >>> device = Device(delta=0.5)
    >>> [device.push(value) is not None for value in (20.0, 20.3, 19.6, 23.0)]
    [True, False, False, True]
    """

    def __init__(
        self,
        delta: Delta | None = None,
        channels: Sequence[str] = ("value",),
        *,
        heartbeat: int = HEARTBEAT,
        predictors: Sequence[str] = NAMES,
        delay: int = 0,
    ) -> None:
        self.channels = (channels,) if isinstance(channels, str) else tuple(channels)
        settings.check_device(self.channels, predictors, heartbeat, delay)
        self.messages = 0
        """How many values have been sent."""
        self.heartbeats = 0
        """How many packets held no value."""
        self._heartbeat, self._delay = heartbeat, delay
        self._limit = None if delta is None else settings.deltas(delta, len(self.channels))
        self._wanted = self._limit
        self._delta: np.ndarray | None = None
        self._filter = Filter(len(self.channels), predictors, delay)
        self._row = np.empty((1, len(self.channels)))
        self._report = self._closed = False
        self._start_session()

    @property
    def ready(self) -> bool:
        """Whether it has a δ."""
        return self._wanted is not None

    def push(self, reading: float | Sequence[float | None] | None) -> bytes | None:
        """Take the next reading; None, NaN or infinity is a missing value."""
        row = settings.readings(reading, "A reading")
        if row.shape != (len(self.channels),):
            raise CoveyError(f"A reading has {row.size} values, not {len(self.channels)}.")
        if self._closed:
            raise CoveyError("This device is closed. Make a new one.")
        self._row[0] = row
        return self._decide()

    def heartbeat(self) -> bytes:
        """A packet that confirms every reading decided so far."""
        self._sequence += 1
        return self._packet(_NO_PLANS, last=self._closed)

    def obey(self, orders: bytes) -> None:
        """Take the fog's orders. They apply from the next reading."""
        found = Orders.decode(orders)
        self._resync |= found.resync
        self._report |= found.report
        if found.delta is not None:
            ordered = np.full(len(self.channels), found.delta)
            self._wanted = ordered if self._limit is None else np.minimum(ordered, self._limit)
        for channel, name in enumerate(self.channels):
            if name in found.models:
                self._filter.adopt(channel, found.models[name])

    def close(self) -> list[bytes]:
        """The last packets, which confirm the rest and tell the fog that no more will come."""
        if self._closed:
            return []
        self._closed = True
        delayed = [self._decide() for _ in range(self._delay if self._filter.fed else 0)]
        return [*filter(None, delayed), self.heartbeat()]

    @property
    def _decided(self) -> int:
        return max(self._filter.fed - self._delay, 0)

    def _start_session(self) -> None:
        self._session = secrets.randbits(32)
        self._first, self._told, self._sequence, self._epoch = self._decided, self._decided, -1, 0
        self._resync, self._changed = True, False

    def _decide(self) -> bytes | None:
        if self._wanted is None:
            raise CoveyError("This device has no delta. Give it one, or the fog's orders first.")
        counted = max(self._decided - self._first, self._sequence)
        worn = counted > _MOST_COUNTED or self._epoch > _MOST_EPOCHS
        if worn and self._told == self._decided:  # before a counter wraps, with nothing left open
            self._start_session()
        if self._wanted is not self._delta:
            self._changed |= self._delta is None or bool((self._wanted != self._delta).any())
            self._delta = self._wanted
            self._filter.set_delta(self._delta)
        # The number is taken first: if Ctrl-C cuts this short, the fog sees a packet missing.
        self._sequence += 1
        plans = self._filter.feed(self._row, self._resync)
        due = self._changed or self._decided - self._told >= self._heartbeat
        if not (len(plans) or (due and self._decided)):
            self._sequence -= 1
            return None
        self._epoch += self._changed
        names = self.channels if self._resync else None
        deltas = self._delta if self._resync or self._changed else None
        self._resync = self._changed = False
        return self._packet(plans, names, deltas)

    def _packet(
        self,
        plans: np.ndarray,
        names: tuple[str, ...] | None = None,
        deltas: np.ndarray | None = None,
        last: bool = False,
    ) -> bytes:
        models = pack_models(*self._filter.model()) if self._report else None
        header = self._session, self._sequence, self._decided - self._first, self._epoch
        self._told, self._report = self._decided, False
        self.messages += len(plans)
        self.heartbeats += not len(plans)
        return Packet(*header, plans, names, deltas, models, last).encode()
