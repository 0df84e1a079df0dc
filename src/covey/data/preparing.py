"""From one raw file to the windows that a model takes. Training and prediction share this."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from covey.data.cache import Cache
from covey.data.readers import READERS, Reader
from covey.data.recording import Recording
from covey.data.windows import cut_windows
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.plugins import describe, load_function, source_digest
from covey.experiment.signal_settings import Signal

LARGEST_FILE = 2 << 30


@dataclass(frozen=True)
class Windows:
    """A recording's windows.

    Attributes:
        x: `[windows, channels, time]`.
        spans: For each window, the first reading that it depends on and the one after its last,
            in ticks of the even clock.
        faults: What was wrong with the file, short of making it unusable.
        digest: A fingerprint of the file's content.
    """

    x: np.ndarray
    spans: np.ndarray
    faults: list[str]
    digest: str


class Preparer:
    """Reads files and cuts windows under one experiment's settings."""

    def __init__(self, data: Data, signal: Signal) -> None:
        self._signal = signal
        self._read = _users_reader(data.reader) if data.reader else READERS[data.format]
        reader = source_digest(data.reader) if data.reader else data.format
        self.cache = Cache(f"{reader} {signal.model_dump_json()}") if data.cache else None

    def __call__(self, path: Path) -> Windows:
        """Prepare one file, or raise `UnreadableError` with the reason."""
        content = _content(path)
        digest = xxh3_128_hexdigest(content)
        if self.cache and (stored := self.cache.get(digest)):
            faults = json.loads(stored["faults"].tobytes())
            return Windows(stored["x"], stored["spans"], faults, digest)
        x, spans, faults = cut_windows(self._read(content), self._signal)
        if self.cache:
            text = np.frombuffer(json.dumps(faults).encode(), np.uint8)
            self.cache.put(digest, {"x": x, "spans": spans, "faults": text})
        return Windows(x, spans, faults, digest)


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


def _users_reader(reference: str) -> Reader:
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
        return Recording(times, values.astype(np.float32), tuple(recording.faults))

    return read
