"""The fog's folder: the reconstruction and the alerts, appended as they come."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Self, TextIO

from pydantic import NonNegativeInt, TypeAdapter

from covey.errors import CoveyError
from covey.files import PARTIAL, naming, only_writer, stored, versioned, write_atomically
from covey.filtering.fog import Alert, Fog
from covey.filtering.tracks import Position, Value
from covey.runs.report.tables import inert

FORMAT_VERSION = 1

_VALUES, _ALERTS, _STATE, _LOCK = "reconstructed.csv", "alerts.csv", "fog.json", ".lock"
_POSITIONS, _LENGTH = TypeAdapter(list[Position]), TypeAdapter(NonNegativeInt)
_ADVICE = "Restore it from a copy, or choose another --out."
_BLOCK = 1 << 16  # bytes


class Journal:
    """Opening it takes up where an earlier fog stopped, even one that was killed."""

    def __init__(self, path: Path, fog: Fog) -> None:
        self._path, self._fog = path, fog
        names = {it.name for it in path.glob("*") if it.suffix != PARTIAL} - {_LOCK, ".DS_Store"}
        if path.is_file() or (names and _STATE not in names):
            raise CoveyError(f"{path} is neither empty nor a fog's. Choose another --out.")
        path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(naming(path))
            busy = f"Another fog is writing to {path}. Stop it first."
            stack.enter_context(only_writer(path / _LOCK, busy))
            if not (path / _STATE).exists():
                self._write_state(0)
            self._values = stack.enter_context(self._append(_VALUES, Value._fields))
            self._alerts = stack.enter_context(self._append(_ALERTS, Alert._fields))
            self._resume()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self.save()

    def add(self, values: Sequence[Value]) -> None:
        """Append values, with the time at which the fog learnt of them."""
        self._values.write(_lines(values, _now()))

    def add_alerts(self, alerts: Sequence[Alert]) -> None:
        now, writer = _now(), csv.writer(self._alerts, lineterminator="\n")
        writer.writerows([*map(inert, alert), now] for alert in alerts)

    def flush(self) -> None:
        """Let readers see what has been added."""
        self._values.flush()
        self._alerts.flush()

    def save(self) -> None:
        """Make the files survive a power cut, and note how far each device has come."""
        self.flush()
        os.fsync(self._values.fileno())
        os.fsync(self._alerts.fileno())
        self._write_state(os.fstat(self._values.fileno()).st_size)
        current = _header(Value._fields) + _lines(self._fog.current(), _now())
        write_atomically(self._path / "current.csv", current, durable=False)

    def _write_state(self, length: int) -> None:
        budget = self._fog.budget
        state = {
            "format_version": FORMAT_VERSION,
            "delta": budget.delta,
            "bound": budget.bound,
            "exceeded": budget.exceeded,
            "counts": self._fog.counts,
            "length": length,
            "sessions": self._fog.positions(),
        }
        write_atomically(self._path / _STATE, json.dumps(state) + "\n")

    def _append(self, name: str, fields: Sequence[str]) -> TextIO:
        with (self._path / name).open("ab+") as file:  # a crash may have cut the last line short
            start, whole = file.seek(0, os.SEEK_END), 0
            while start and not whole:  # a power cut leaves any number of zeros
                start = file.seek(max(start - _BLOCK, 0))
                whole = file.read(_BLOCK).rfind(b"\n") + 1
            if not file.truncate(start + whole):
                file.write(_header(fields).encode())
        return (self._path / name).open("a", encoding="utf-8", newline="")

    def _resume(self) -> None:
        with stored(self._path / _STATE, _ADVICE) as text:
            state = versioned(text, FORMAT_VERSION, self._path)
            positions = _POSITIONS.validate_python(state["sessions"])
            if not all("".join([it.device, *it.names]).isprintable() for it in positions):
                raise ValueError
            length = _LENGTH.validate_python(state["length"])
        sessions = {(it.device, it.session): it for it in positions}
        try:
            with (self._path / _VALUES).open(encoding="utf-8", newline="") as file:
                file.seek(min(length, file.seek(0, os.SEEK_END)))  # lines that came after the state
                for line in csv.reader(file):
                    if line[1] != "session":
                        key = _name(line[0]), int(line[1])
                        earlier = sessions.pop(key, None) or Position(*key, 0, False)
                        readings = int(line[3]) + int(line[4] or 0)
                        sessions[key] = earlier._replace(readings=readings, over=not line[4])
        except (ValueError, LookupError, csv.Error):
            raise CoveyError(f"{self._path / _VALUES} is damaged. {_ADVICE}") from None
        self._fog.resume(sessions.values())


def _header(fields: Sequence[str]) -> str:
    return ",".join([*fields, "received"]) + "\n"


def _lines(values: Iterable[Value], now: str) -> str:
    """`repr` gives the digits that read back as the very same float."""
    return "".join(
        f"{_cell(device)},{session},{_cell(channel)},{reading},{count or ''},"
        f"{'' if value is None else repr(value)},{'' if delta is None else delta},{status},{now}\n"
        for device, session, channel, reading, count, value, delta, status in values
    )


@lru_cache(maxsize=1 << 14)
def _cell(name: str) -> str:
    """A name as CSV that no spreadsheet runs. An apostrophe that could be ours gets another."""
    file = io.StringIO()
    safe = inert(re.sub(r"(^|;)'", r"\1''", name))
    csv.writer(file, lineterminator="").writerow([safe, ""])
    return file.getvalue()[:-1]


def _name(cell: str) -> str:
    return re.sub(r"(^|;)'", r"\1", cell)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
