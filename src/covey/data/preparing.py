"""From one raw file to the windows that a model takes. Training and prediction share this."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from covey.data.cache import Cache
from covey.data.readers import READERS, amplitudes
from covey.data.readers.formats import mistaken
from covey.data.recording import Recording
from covey.data.traffic import Traffic
from covey.data.windows import cut_windows
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.plugins import describe, load_function, source_digest
from covey.experiment.signal_settings import Signal

LARGEST_FILE = 2 << 30
# The settings that say which files are read and what they are labelled, and not how they are read.
_AROUND_READING = {"path", "reader", "pattern", "client", "only", "classes", "labels"}


@dataclass(frozen=True)
class Windows:
    """A recording's windows.

    Attributes:
        x: `[windows, channels, time]`.
        spans: For each window, the first reading that it depends on and the one after its last,
            in ticks of the even clock since the file's first packet.
        faults: What was wrong with the file, short of making it unusable.
        digest: A fingerprint of the file's content.
        timed_until: The `Recording`'s.
    """

    x: np.ndarray
    spans: np.ndarray
    faults: list[str]
    digest: str
    traffic: Traffic
    timed_until: float = math.inf


class Preparer:
    """Reads files and cuts windows under one experiment's settings."""

    def __init__(self, data: Data, signal: Signal) -> None:
        self._data, self._signal = data, signal
        self._custom = _users_reader(data.reader) if data.reader else None
        reader = source_digest(data.reader) if data.reader else ""
        settings = f"{data.model_dump_json(exclude=_AROUND_READING)} {signal.model_dump_json()}"
        self.cache = Cache(f"{reader} {settings}") if data.cache else None

    def __call__(self, path: Path) -> Windows:
        """Prepare one file, or raise `UnreadableError` with the reason."""
        content = _content(path)
        digest = xxh3_128_hexdigest(content)
        if self.cache and (stored := self.cache.get(digest)):
            faults, traffic, until = json.loads(stored["facts"].tobytes())
            return Windows(stored["x"], stored["spans"], faults, digest, Traffic(**traffic), until)
        recording = self._read(path, content)
        del content
        x, spans, faults = cut_windows(recording, self._signal)
        spans = spans + round(recording.start * self._signal.rate)
        traffic = Traffic.of(recording, self._signal.max_gap)
        if self.cache:
            text = json.dumps([faults, asdict(traffic), recording.timed_until]).encode()
            self.cache.put(digest, {"x": x, "spans": spans, "facts": np.frombuffer(text, np.uint8)})
        return Windows(x, spans, faults, digest, traffic, recording.timed_until)

    def _read(self, path: Path, content: bytes) -> Recording:
        data = self._data
        if self._custom:
            return self._custom(content)
        try:
            if data.format == "amplitudes":
                return amplitudes.read(path, data)
            chosen = {"transmitter": data.transmitter} if data.transmitter else {}
            return READERS[data.format](content, **chosen)
        except UnreadableError as error:
            raise UnreadableError(mistaken(content, data.format) or str(error)) from None


def _content(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableError("there is no such file")
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise UnreadableError(f"it is over {LARGEST_FILE >> 30} GB; cut it into shorter files")
        if not size:
            raise UnreadableError("it is empty")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"it cannot be opened: {error.strerror}") from None


def _users_reader(reference: str) -> Callable[[bytes], Recording]:
    function = load_function(reference, "data.reader")

    def read(content: bytes) -> Recording:
        try:
            recording = function(content)
        except Exception as error:
            raise UnreadableError(f"data.reader raised {describe(error)}") from error
        if not isinstance(recording, Recording):
            raise CoveyError("data.reader must return a covey.Recording(times, values).")
        times = np.asarray(recording.times, np.float64)
        values = np.asarray(recording.values)
        if np.iscomplexobj(values) or times.ndim != 1 or times.shape != values.shape[:1]:
            raise CoveyError("data.reader must return real values, with one time for each row.")
        if not (values.size and np.isfinite(values).all() and np.isfinite(times).all()):
            raise UnreadableError("it has no readings, or missing or infinite ones")
        if (np.diff(times) < 0).any():
            raise UnreadableError("its times run backwards")
        return replace(recording, times=times, values=values.astype(np.float32))

    return read
