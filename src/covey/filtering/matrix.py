"""The live matrix: a column for each stream, and rows that are handed on once they are complete."""

from dataclasses import dataclass, field

import numpy as np

from covey.filtering.settings import MOST_STREAMS
from covey.filtering.tracks import Piece, Track


@dataclass(slots=True)
class _Lane:
    track: Track
    columns: np.ndarray
    offset: int = 0  # a reading's row, less its number
    pieces: list[tuple[int, np.ndarray, np.ndarray]] = field(default_factory=list)


class Matrix:
    """A device's readings take consecutive rows, starting at the newest row when it joins.

    One that falls more than `patience` rows behind joins again, so that it holds up nobody.
    """

    def __init__(self, patience: int) -> None:
        self.columns: dict[tuple[str, str], int] = {}
        self.front = self.released = 0
        self._patience = patience
        self._lanes: dict[str, _Lane] = {}

    @property
    def overdue(self) -> bool:
        """Whether so many rows are waiting that some must be released now."""
        return self.front - self.released > 2 * self._patience

    def put(self, track: Track, piece: Piece) -> None:
        """Place a device's newly settled readings."""
        lane = self._lanes.get(track.device)
        joins = lane is None or lane.track is not track
        if lane is None or joins:
            keys = [(track.device, name) for name in track.names]
            if len(self.columns) + sum(it not in self.columns for it in keys) > MOST_STREAMS:
                return
            columns = [self.columns.setdefault(it, len(self.columns)) for it in keys]
            lane = self._lanes[track.device] = _Lane(track, np.array(columns))
        # After a gap, a reading's number could lie any distance ahead.
        row = piece.first + lane.offset
        if joins or not self.released - len(piece.values) < row <= self.front + self._patience:
            row = max(self.front - len(piece.values), self.released)
            lane.offset = row - piece.first
        lane.pieces.append((row, piece.values, piece.kinds))
        self.front = max(self.front, row + len(piece.values))

    def complete(self) -> int:
        """The row before which no more values are waited for."""
        live = (it for it in self._lanes.values() if not (it.track.ended or it.track.silent))
        slowest = min((it.track.readings + it.offset for it in live), default=self.front)
        return min(max(slowest, self.front - self._patience), self.front)

    def release(self, end: int) -> tuple[np.ndarray, np.ndarray]:
        """The values up to a row, NaN where unknown, and what was sent for each."""
        start, self.released = self.released, end
        values = np.full((end - start, len(self.columns)), np.nan)
        kinds = np.zeros(values.shape, np.uint8)
        for lane in self._lanes.values():
            for row, own, sent in lane.pieces:
                low, high = max(row, start), min(row + len(own), end)
                if low < high:
                    place = slice(low - start, high - start), lane.columns
                    values[place] = own[low - row : high - row]
                    kinds[place] = sent[low - row : high - row]
            lane.pieces = [it for it in lane.pieces if it[0] + len(it[1]) > end]
        return values, kinds

    def reading(self, device: str, row: int) -> tuple[int, int]:
        """The session and the reading that a device has in a recent row."""
        lane = self._lanes[device]
        return lane.track.session, row - lane.offset
