"""The run folder: the only store of a run."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from covey.errors import CoveyError
from covey.experiment.nesting import parse_toml
from covey.experiment.schema import Experiment
from covey.files import PARTIAL, append_line, only_writer, stored, versioned, write_atomically
from covey.runs.shapes import Line, Summary
from covey.statistics.holdings import Holding, Problem

FORMAT_VERSION = 1

SERVER, DEVICES = "server", "devices.json"
"""A served run's keys and invitations, and its devices' states. They come before the run itself."""

_LOCK = ".covey-lock"
_BEFORE_FACTS = {_LOCK, "checkpoints", "experiment.toml"}


@dataclass(frozen=True)
class Facts:
    """`run.json`: what is fixed when a run starts. A folder is a run once it has this file.

    Attributes:
        split: How the test set was chosen.
        findings: The files that were skipped, damaged or ignored.
        code: A fingerprint of each piece of the user's code, and of the initial weights.
        versions: Of the libraries, on which the exact bits depend.
    """

    format_version: int
    problem: Problem
    holdings: dict[str, Holding]
    split: str
    findings: dict[str, Any]
    code: dict[str, str]
    versions: dict[str, str]


_FACTS = TypeAdapter(Facts)
_latest: dict[int, tuple[bytes, Facts]] = {}
"""By its length, the digest and the facts last read or written. A crowd's take seconds to parse."""


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    @property
    def started(self) -> bool:
        """Whether the folder holds a run."""
        return (self.path / "run.json").is_file()

    @property
    def served(self) -> bool:
        """Whether the run is for real devices."""
        return (self.path / SERVER).is_dir()

    @property
    def busy(self) -> bool:
        """Whether a process is writing the run now."""
        if not (self.path / _LOCK).exists():
            return False
        try:
            with FileLock(self.path / _LOCK).acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that we may only read
            return False

    def check_free(self, resume: bool) -> None:
        """Refuse a folder in which starting would overwrite anything."""
        if self.started:
            if not resume:
                raise CoveyError(
                    f"{self.path} already holds a run. Add --resume to continue it, or choose "
                    "another --out."
                )
        elif self.path.exists():
            if not self.path.is_dir():
                raise CoveyError(f"{self.path} is a file. Choose a new folder for --out.")
            names = {path.name for path in self.path.iterdir() if path.suffix != PARTIAL}
            names -= {".DS_Store", SERVER, DEVICES}
            # A run that was killed while starting leaves only these, and nothing of value.
            if names and not (_LOCK in names and names <= _BEFORE_FACTS):
                raise CoveyError(f"{self.path} is not empty. Choose a new folder for --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system lifts the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another run is writing to {self.path}. Wait, or stop it."
        with only_writer(self.path / _LOCK, busy):
            for partial in self.path.glob(f"**/.*{PARTIAL}"):
                # The server's files have a lock of their own, and a folder is some export's.
                if partial.parent.name != SERVER and not partial.is_dir():
                    partial.unlink()
            yield

    def facts(self) -> Facts:
        """What was fixed when the run started."""
        if not self.started:
            raise CoveyError(f"{self.path} is not a run folder: it has no run.json.")
        path = self.path / "run.json"
        if known := _latest.get(path.stat().st_size):
            with path.open("rb") as file:
                if file_digest(file, "sha256").digest() == known[0]:
                    return known[1]
        with stored(path) as text:
            versioned(text, FORMAT_VERSION, self.path)
            return _remember(text.encode(), _FACTS.validate_json(text))

    def experiment(self) -> Experiment:
        """Every setting of the run."""
        with stored(self.path / "experiment.toml") as text:
            return Experiment.model_validate(parse_toml(text))

    def records(self) -> list[dict[str, Any]]:
        """A record for each round. A line that a crash cut short is not one."""
        if not (self.path / "rounds.jsonl").exists():
            return []
        with stored(self.path / "rounds.jsonl") as text:
            return [Line.parsed(line) for line in text.split("\n")[:-1]]

    def summary(self) -> dict[str, Any] | None:
        """The final figures, once the run has ended."""
        if not (self.path / "summary.json").exists():
            return None
        with stored(self.path / "summary.json") as text:
            return Summary.parsed(text)

    def final_summary(self) -> dict[str, Any]:
        """Those figures, of a run that must have ended."""
        if (summary := self.summary()) is None:
            raise CoveyError(f"The run in {self.path} has not ended. Resume it first.")
        return summary

    def write_facts(self, facts: Facts) -> None:
        """Make the folder a run."""
        self.write("run.json", content := _FACTS.dump_json(facts))
        _remember(content, facts)

    def write_experiment(self, experiment: Experiment) -> None:
        """Store the resolved settings."""
        self.write("experiment.toml", tomli_w.dumps(experiment.table()))

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Store the final figures."""
        self.write("summary.json", _json(summary, indent=1))

    def write_records(self, records: list[dict[str, Any]]) -> None:
        """Replace the log of rounds."""
        self.write("rounds.jsonl", "".join(map(_json, records)))

    def append_record(self, record: dict[str, Any]) -> None:
        """Add a round to the log."""
        append_line(self.path / "rounds.jsonl", _json(record))

    def write(self, name: str, content: bytes | str) -> None:
        """Replace one file, atomically."""
        write_atomically(self.path / name, content)


def _remember(content: bytes, facts: Facts) -> Facts:
    _latest.clear()
    _latest[len(content)] = sha256(content).digest(), facts
    return facts


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_finite(value), indent=indent) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
