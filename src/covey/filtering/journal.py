"""The fog's folder: the reconstruction and the alerts, appended as they come."""

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TextIO

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from covey.errors import CoveyError
from covey.files import write_atomically
from covey.filtering.fog import Alert, Fog
from covey.filtering.tracks import Position, Value
from covey.runs.report.tables import inert

FORMAT_VERSION = 1

_VALUES, _ALERTS, _STATE, _LOCK = "reconstructed.csv", "alerts.csv", "fog.json", ".lock"
_POSITIONS = TypeAdapter(list[Position])
_LONGEST_LINE = 4096  # bytes


class Journal:
    """Opening it takes up where an earlier fog stopped, even one that was killed."""

    def __init__(self, path: Path, fog: Fog) -> None:
        self._path, self._fog = path, fog
        names = {it.name for it in path.iterdir()} - {_LOCK} if path.is_dir() else set()
        if path.is_file() or (names and _STATE not in names):
            raise CoveyError(f"{path} is neither empty nor a fog's. Choose another --out.")
        path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(path / _LOCK).acquire(timeout=0))
            except Timeout:
                raise CoveyError(f"Another fog is writing to {path}. Stop it first.") from None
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
            start = file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_LINE, 0))
            if not file.truncate(start + file.read().rfind(b"\n") + 1):
                file.write(_header(fields).encode())
        return (self._path / name).open("a", encoding="utf-8", newline="")

    def _resume(self) -> None:
        try:
            state = json.loads((self._path / _STATE).read_text("utf-8"))
            if state["format_version"] != FORMAT_VERSION:
                raise CoveyError(f"{self._path} is from another version. Choose another --out.")
            stored = _POSITIONS.validate_python(state["sessions"])
            sessions = {(it.device, it.session): it for it in stored}
            with (self._path / _VALUES).open("rb") as file:
                file.seek(state["length"])  # lines that were written after the state
                for line in csv.reader(io.TextIOWrapper(file, "utf-8", newline="")):
                    if line[1] != "session":
                        key = _name(line[0]), int(line[1])
                        earlier = sessions.pop(key, None) or Position(*key, 0, False)
                        readings = int(line[3]) + int(line[4] or 0)
                        sessions[key] = earlier._replace(readings=readings, over=not line[4])
        except (ValueError, LookupError, TypeError, csv.Error):
            raise CoveyError(
                f"The files in {self._path} are damaged. Choose another --out."
            ) from None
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
    """A name as CSV that no spreadsheet runs. One that starts with an apostrophe gets another."""
    file = io.StringIO()
    safe: Any = f"'{name}" if name.startswith("'") else inert(name)
    csv.writer(file, lineterminator="").writerow([safe, ""])
    return file.getvalue()[:-1]


def _name(cell: str) -> str:
    return cell.removeprefix("'")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
