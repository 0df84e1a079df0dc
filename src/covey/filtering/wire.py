"""The bytes between a device and the fog, little-endian. Decoding refuses all that is malformed."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from covey.errors import CoveyError
from covey.filtering.plans import (
    CHANNEL,
    FREE,
    GRID,
    KNOTS,
    LARGEST_EXPONENT,
    MIDWAY,
    ORIGIN,
    STEP,
    VALUE,
    WIDTH,
)
from covey.filtering.predictors import FEATURES
from covey.filtering.settings import MOST_CHANNELS, check_name

VERSION = 1
MOST_MODELS = 64
LARGEST_WEIGHT = 64.0

HEADER = struct.Struct("<BIIIH")  # version and flags, session, sequence, readings, epoch
BARE_ENTRY = struct.Struct("<Bd")  # channel, value
PLANNED_ENTRY = struct.Struct(f"<Bdh{KNOTS}b")  # and the step's exponent, and the offsets in steps
MODEL = np.dtype([("lessons", "<u4"), ("weights", "<f2", (FEATURES, KNOTS))])

_NAMES, _DELTAS, _MODELS, _LAST = 1, 2, 4, 8
_RESYNC, _REPORT, _DELTA = 1, 2, 4
_HAS_PLAN = 0x80  # in the channel's byte, where the two bits below it hold the grid
_FLOAT = np.dtype("<f8")
_WEIGHTS = MODEL["weights"]


class MalformedError(CoveyError):
    """Bytes that no device or fog of this version would send."""


@dataclass(slots=True)
class Packet:
    """From a device. Without plans it is a heartbeat."""

    session: int
    """Random, and new each time that the device starts."""
    sequence: int
    readings: int
    """How many readings the packet vouches for. Its plans start at the last of them."""
    epoch: int
    """How often δ has changed, so that the fog notices if it missed a change."""
    plans: np.ndarray
    names: tuple[str, ...] | None = None
    deltas: np.ndarray | None = None
    models: np.ndarray | None = None
    last: bool = False

    def encode(self) -> bytes:
        flags, parts = VERSION << 4 | _LAST * self.last, []
        if self.names is not None:
            flags |= _NAMES
            parts += [bytes([len(self.names)]), *map(_text, self.names)]
        for flag, array, kind in ((_DELTAS, self.deltas, _FLOAT), (_MODELS, self.models, MODEL)):
            if array is not None:
                flags |= flag
                parts += [bytes([len(array)]), array.astype(kind).tobytes()]
        for plan in self.plans.tolist():
            channel, value, step = int(plan[CHANNEL]), plan[VALUE], plan[STEP]
            if step:
                offsets = (int(it / step) for it in plan[ORIGIN + 1 :])
                exponent = math.frexp(step)[1] - 1
                channel |= _HAS_PLAN | int(plan[GRID]) * MOST_CHANNELS
                parts.append(PLANNED_ENTRY.pack(channel, value, exponent, *offsets))
            else:
                parts.append(BARE_ENTRY.pack(channel, value))
        header = HEADER.pack(flags, self.session, self.sequence, self.readings, self.epoch)
        return b"".join([header, *parts])

    @staticmethod
    def decode(content: bytes) -> "Packet":
        with _reading(content) as source:
            flags, session, sequence, readings, epoch = source.take(HEADER)
            names = deltas = models = None
            if flags & _NAMES:
                names = tuple(source.text() for _ in range(source.count(MOST_CHANNELS)))
                _require(len(set(names)) == len(names), "a name repeats")
            if flags & _DELTAS:
                deltas = source.deltas(source.count(MOST_CHANNELS))
            if flags & _MODELS:
                models = source.array(MODEL, source.count(MOST_CHANNELS))
                _check_weights(models["weights"])
            plans, before = [], -1
            while source.at < len(content):
                if content[source.at] & _HAS_PLAN:
                    channel, value, exponent, *offsets = source.take(PLANNED_ENTRY)
                    _require(abs(exponent) <= LARGEST_EXPONENT, "a step is out of range")
                    grid, channel = divmod(channel ^ _HAS_PLAN, MOST_CHANNELS)
                    _require(grid <= MIDWAY, "a grid is unknown")
                    step = math.ldexp(1, exponent)
                else:
                    (channel, value), offsets = source.take(BARE_ENTRY), [0] * KNOTS
                    grid, step = FREE, 0.0
                _require(before < channel < MOST_CHANNELS, "its channels are out of order")
                _require(readings > 0 and not math.isinf(value), "a reading is impossible")
                plans.append(
                    [channel, readings - 1, value, step, grid, 0, *(step * it for it in offsets)]
                )
                before = channel
        rows = np.array(plans, np.float64).reshape(-1, WIDTH)
        last = bool(flags & _LAST)
        return Packet(session, sequence, readings, epoch, rows, names, deltas, models, last)


@dataclass(slots=True)
class Orders:
    """From the fog, to one device or to all."""

    resync: bool = False
    """Send names, δ and every channel with the next reading."""
    report: bool = False
    """Put the model in the next packet."""
    delta: float | None = None
    models: dict[str, np.ndarray] = field(default_factory=dict)
    """The averaged weights, by the channel's name."""

    def encode(self) -> bytes:
        flags = _RESYNC * self.resync | _REPORT * self.report | _DELTA * (self.delta is not None)
        parts = [bytes([VERSION << 4 | flags])]
        if self.delta is not None:
            parts.append(struct.pack("<d", self.delta))
        for name, weights in self.models.items():
            parts += [_text(name), weights.astype(_WEIGHTS.base).tobytes()]
        return b"".join(parts)

    @staticmethod
    def decode(content: bytes) -> "Orders":
        with _reading(content) as source:
            flags = source.byte()
            orders = Orders(bool(flags & _RESYNC), bool(flags & _REPORT))
            if flags & _DELTA:
                orders.delta = float(source.deltas(1)[0])
            while source.at < len(content):
                _require(len(orders.models) < MOST_MODELS, "it has too many models")
                name, weights = source.text(), source.array(_WEIGHTS, 1)[0]
                _check_weights(weights)
                orders.models[name] = weights.astype(np.float64)
        return orders


def pack_models(weights: np.ndarray, lessons: np.ndarray) -> np.ndarray:
    """A device's models at the precision in which they travel."""
    models = np.empty(len(weights), MODEL)
    models["lessons"] = np.minimum(lessons, 2**32 - 1)
    models["weights"] = np.clip(np.nan_to_num(weights), -LARGEST_WEIGHT, LARGEST_WEIGHT)
    return models


class _Source:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0

    def take(self, layout: struct.Struct) -> tuple:  # type: ignore[type-arg]
        self.at += layout.size
        return layout.unpack_from(self.content, self.at - layout.size)

    def byte(self) -> int:
        self.at += 1
        return self.content[self.at - 1]

    def count(self, most: int) -> int:
        _require(0 < (count := self.byte()) <= most, "a count is out of range")
        return count

    def array(self, kind: np.dtype, count: int) -> np.ndarray:
        found = np.frombuffer(self.content, kind, count, self.at)
        self.at += found.nbytes
        return found

    def deltas(self, count: int) -> np.ndarray:
        found = self.array(_FLOAT, count).astype(np.float64)
        _require(all(0 <= it < math.inf for it in found.tolist()), "a delta is out of range")
        return found

    def text(self) -> str:
        name = self.array(np.dtype("u1"), self.byte()).tobytes().decode()
        check_name(name, "a name")
        return name


@contextmanager
def _reading(content: bytes) -> Iterator[_Source]:
    try:
        _require(content[0] >> 4 == VERSION, "it is not of this version")
        yield _Source(content)
    except (struct.error, IndexError, ValueError):
        raise MalformedError("A message is malformed: it is cut short or garbled.") from None
    except CoveyError as error:
        raise MalformedError(f"A message is malformed: {str(error).rstrip('.')}.") from None


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise CoveyError(otherwise)


def _check_weights(weights: np.ndarray) -> None:
    _require((np.abs(weights) <= LARGEST_WEIGHT).all(), "a weight is out of range")


def _text(name: str) -> bytes:
    return bytes([len(name.encode())]) + name.encode()
