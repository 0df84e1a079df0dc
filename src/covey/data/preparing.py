"""From one raw file to the windows that a model takes. Training and prediction share this."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from covey.data import wearables
from covey.data.cache import Cache
from covey.data.content import read_content
from covey.data.readers import READERS, amplitudes
from covey.data.readers.formats import mistaken
from covey.data.recording import Recording
from covey.data.traffic import Traffic
from covey.data.windows import cut_labelled, cut_windows
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.plugins import describe, load_function, source_digest
from covey.experiment.signal_settings import Signal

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
        labels: Each window's label, if the files hold labels and they were asked for.
    """

    x: np.ndarray
    spans: np.ndarray
    faults: list[str]
    digest: str
    traffic: Traffic
    timed_until: float = math.inf
    labels: np.ndarray | None = None


class Preparer:
    """Reads files and cuts windows under one experiment's settings."""

    def __init__(self, data: Data, signal: Signal) -> None:
        self._data, self._signal = data, signal
        self._custom = _users_reader(data.reader) if data.reader else None
        reader = source_digest(data.reader) if data.reader else ""
        settings = f"{data.model_dump_json(exclude=_AROUND_READING)} {signal.model_dump_json()}"
        self.cache = Cache(f"{reader} {settings}") if data.cache else None
        # One file may hold thousands of recordings, and is read once for them all.
        self._digest_of = cache(lambda file: xxh3_128_hexdigest(read_content(file)))

    def __call__(self, path: Path, fields: Mapping[str, str] | None = None) -> Windows:
        """Prepare one file, or raise `UnreadableError` with the reason.

        A wearable's other sensors are read with it. Its labels are read only when the `fields` of
        one of its recordings are given.
        """
        data, signal = self._data, self._signal
        if not data.wearable:
            content = read_content(path)
            digest = xxh3_128_hexdigest(content)
            return self._prepared(digest, digest, lambda: self._read(path, content))
        layout = wearables.layout(data)
        self._digest_of(path)  # a file that is missing is the cause, and not its other sensors
        files = layout.files(path, data)
        # A copy is known by its readings, whatever its name and labels.
        parts = [*layout.PARTS, *(data.fields or ())]
        digest = self._digest(files, [fields[key] for key in parts] if fields else [])
        labels = [] if fields is None else layout.label_files(path)
        key = self._digest(labels, [digest, fields, data.only])
        return self._prepared(key, digest, lambda: layout.read(files, data, signal, fields))

    def _digest(self, files: list[Path], more: object) -> str:
        return xxh3_128_hexdigest(json.dumps([[*map(self._digest_of, files)], more]).encode())

    def _prepared(self, key: str, digest: str, read: Callable[[], Recording]) -> Windows:
        if self.cache and (stored := self.cache.get(key)):
            faults, traffic, until, names = json.loads(stored["facts"].tobytes())
            x, spans, labels = stored["x"], stored["spans"], names and np.array(names)
            return Windows(x, spans, faults, digest, Traffic(**traffic), until, labels)
        recording = read()
        if recording.labels is None:
            (x, spans, faults), labels = cut_windows(recording, self._signal), None
        else:
            x, spans, faults, labels = cut_labelled(recording, self._signal)
        spans = spans + round(recording.start * self._signal.rate)
        traffic = Traffic.of(recording, self._signal.max_gap)
        if self.cache:
            names = None if labels is None else labels.tolist()
            text = json.dumps([faults, asdict(traffic), recording.timed_until, names]).encode()
            self.cache.put(key, {"x": x, "spans": spans, "facts": np.frombuffer(text, np.uint8)})
        return Windows(x, spans, faults, digest, traffic, recording.timed_until, labels)

    def _read(self, path: Path, content: bytes) -> Recording:
        data = self._data
        if self._custom:
            return self._custom(content)
        try:
            if data.format == "amplitudes":
                return amplitudes.read(path, data)
            if data.format == "esp32" and data.encoding:  # a serial line's noise is no text
                content = content.decode(data.encoding, "replace").encode()
            chosen = {"transmitter": data.transmitter} if data.transmitter else {}
            return READERS[data.format](content, **chosen)
        except UnreadableError as error:
            raise UnreadableError(mistaken(content, data.format) or str(error)) from None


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
        return replace(recording, times=times, values=values.astype(np.float32), labels=None)

    return read
