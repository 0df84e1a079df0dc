"""Narrow a capture's packets down to one signal: one transmitter and one set-up, in time order."""

from collections.abc import Sequence

import numpy as np

from covey.data.readers.clock import in_order
from covey.data.readers.records import take
from covey.data.readers.tuning import Tuning
from covey.data.recording import Recording
from covey.errors import UnreadableError, listing

UNKNOWN = -1
"""The transmitter of a packet that names none."""

_ADDRESS = slice(10, 16)  # the transmitter's, in an 802.11 frame
_WITHOUT_ADDRESS = (0xC4, 0xD4)  # clear-to-send and acknowledgement


class Packets:
    """The packets that are still in use, and what became of the others.

    Attributes:
        rows: Their positions among all the file's packets.
    """

    def __init__(self, micros: np.ndarray, faults: Sequence[str], tuning: Tuning) -> None:
        self.rows = np.arange(len(micros)) if tuning.live else in_order(micros)
        if tuning.origin is None:
            tuning.origin = int(micros[self.rows[0]])
        self._tuning, self._seconds = tuning, (micros - tuning.origin) / 1e6
        self._faults = list(faults)
        self._transmitters: dict[str, int] = {}
        self._transmitter: str | None = None
        if stale := len(micros) - len(self.rows):
            self._faults.append(f"{stale} stale packets, out of time order, were left out")

    def keep(self, marked: np.ndarray, others: str) -> None:
        """Go on with the marked ones of `rows`. `others` describes the rest, after "packets"."""
        if not marked.any():
            raise UnreadableError(f"it has only packets {others}")
        if not marked.all():
            self._faults.append(f"{(~marked).sum()} packets {others} were left out")
        self.rows = self.rows[marked]

    def keep_usual(self, others: str, *traits: np.ndarray) -> None:
        """Go on with the commonest combination of traits, each given for all the file's packets."""
        own = [trait[self.rows] for trait in traits]
        one = commonest(*own).argmax()
        usual = self._tuning.settle(others, [trait[one] for trait in own])
        self.keep(np.all([a == b for a, b in zip(own, usual, strict=False)], axis=0), others)

    def keep_transmitter(self, addresses: np.ndarray, wanted: str | None) -> None:
        """Go on with the wanted transmitter, or else the commonest. Each has its own channel."""
        own = addresses[self.rows]
        found, counts = np.unique(own[own != UNKNOWN], return_counts=True)
        if not len(found):
            if wanted:
                raise UnreadableError("it names no transmitters, so data.transmitter cannot choose")
            return
        self._transmitters = {
            int(found[at]).to_bytes(6).hex(":"): int(counts[at])
            for at in np.argsort(-counts, kind="stable")
        }
        chosen = wanted or self._tuning.transmitter or next(iter(self._transmitters))
        self._transmitter = self._tuning.transmitter = chosen
        if wanted and wanted not in self._transmitters:
            heard = listing(self._transmitters, 3)
            raise UnreadableError(f"it has no packet from data.transmitter, only from {heard}")
        self.keep(own == int(chosen.replace(":", ""), 16), f"that are not from {chosen}")

    def recording(self, amplitudes: np.ndarray) -> Recording:
        """The recording, given the amplitudes of `rows`."""
        heard = amplitudes.any(axis=(1, 2)) & np.isfinite(amplitudes).all(axis=(1, 2))
        if not heard.any():
            raise UnreadableError("all of its CSI is zero")
        self.keep(heard, "without signal")
        seconds = self._seconds[self.rows]
        return Recording(
            seconds - seconds[0],
            amplitudes if heard.all() else amplitudes[heard],
            tuple(self._faults),
            start=float(seconds[0]),
            transmitter=self._transmitter,
            transmitters=self._transmitters,
        )


def commonest(*traits: np.ndarray) -> np.ndarray:
    """Mark the rows that have the commonest combination of traits.

    >>> commonest(np.array([1, 1, 1, 2]), np.array([5, 6, 6, 6])).tolist()
    [False, True, True, False]
    """
    kind = np.zeros(len(traits[0]), np.int64)
    for trait in traits:
        if (trait != trait[0]).any():
            values, codes = np.unique(trait, return_inverse=True)
            kind = np.unique(kind * len(values) + codes, return_inverse=True)[1]
    return np.asarray(kind == np.bincount(kind).argmax())


def as_addresses(octets: np.ndarray) -> np.ndarray:
    """MAC addresses, given as `[packets, 6]`, as numbers."""
    return np.asarray(octets.astype(np.int64) @ 256 ** np.arange(5, -1, -1, dtype=np.int64))


def frame_transmitters(content: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Who sent each of some 802.11 frames."""
    addresses = np.full(len(starts), UNKNOWN, np.int64)
    if (whole := lengths >= _ADDRESS.stop).any():
        heads = take(content, starts[whole], _ADDRESS.stop)
        nameless = np.isin(heads[:, 0], _WITHOUT_ADDRESS)
        addresses[whole] = np.where(nameless, UNKNOWN, as_addresses(heads[:, _ADDRESS]))
    return addresses


def magnitudes(parts: np.ndarray) -> np.ndarray:
    """Of complex numbers whose two parts alternate along the last axis."""
    parts = parts.astype(np.float32)
    return np.asarray(np.sqrt(np.square(parts[..., 0::2]) + np.square(parts[..., 1::2])))
