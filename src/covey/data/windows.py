"""From one raw file to the windows that a model takes. Training and prediction share this."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from covey.data.cache import Cache
from covey.data.readers import READERS, Reader
from covey.data.recording import Recording
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data, Signal
from covey.experiment.plugins import describe, load_function, source_digest
from covey.signal.filters import rolling_mean
from covey.signal.motion import motion_windows
from covey.signal.resample import interpolate, stretches
from covey.signal.windows import cut, window_starts

LARGEST_FILE = 2 << 30
MOST_VALUES = 1 << 30  # in one recording's windows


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
        x, spans, faults = _windows(self._read(content), self._signal)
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


def _windows(recording: Recording, signal: Signal) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Interpolate, smooth and cut each stretch between gaps. No window spans a gap."""
    times, values, rate = recording.times, recording.values, signal.rate
    length, step = round(signal.window * rate), round((signal.step or signal.window) * rate)
    smoothing = max(1, round(signal.rolling_mean * rate))
    parts = stretches(times, signal.max_gap)
    seconds = [times[part][-1] - times[part][0] for part in parts]
    usable = [p for p, s in zip(parts, seconds, strict=True) if s * rate + 1 + 1e-6 >= length]
    if not usable:
        between = " between gaps (see signal.max_gap)" if len(parts) > 1 else ""
        raise UnreadableError(
            f"it lasts {max(seconds):.1f} s{between}, less than signal.window ({signal.window:g} s)"
        )
    if sum(seconds) * rate * values[0].size * max(1, length / step) > MOST_VALUES:
        raise CoveyError(
            f"One recording would give over {MOST_VALUES:,} values. Lower signal.rate, raise "
            "signal.step, or cut the recordings into shorter files."
        )
    windows, spans = [], []
    for part in usable:
        even = interpolate(times[part], values[part], rate)
        if smoothing > 1:
            even = rolling_mean(even, smoothing)
        starts = window_starts(len(even), length, step)
        if signal.features == "motion":
            windows.append(motion_windows(even, rate, starts, length))
        else:
            windows.append(cut(even.reshape(len(even), -1), starts, length))
        reach = np.stack([np.maximum(starts - smoothing + 1, 0), starts + length], axis=1)
        spans.append(reach + round((times[part][0] - times[0]) * rate))
    faults = list(recording.faults)
    if len(parts) > 1:
        faults.append(f"no window spans its gaps of over {signal.max_gap:g} s ({len(parts) - 1})")
    return np.ascontiguousarray(np.concatenate(windows), np.float32), np.concatenate(spans), faults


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
