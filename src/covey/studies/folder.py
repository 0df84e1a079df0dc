"""The sweep folder: a plan, a run folder for each trial, and a note of each failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from covey.errors import CoveyError
from covey.files import stored, versioned, write_atomically
from covey.runs.folder import RunFolder
from covey.studies.plan import Plan, Trial

FORMAT_VERSION = 1

_PLAN = TypeAdapter(Plan)


class SweepFolder:
    """Reads and writes the files of one sweep."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    @property
    def started(self) -> bool:
        """Whether the folder holds a sweep."""
        return (self.path / "sweep.json").is_file()

    def check_free(self, resume: bool) -> None:
        """Refuse a folder in which starting would overwrite anything."""
        if RunFolder(self.path).started:
            raise CoveyError(f"{self.path} holds a single run. Choose a new folder for --out.")
        if not self.started:
            RunFolder(self.path).check_free(resume=False)
        elif not resume:
            raise CoveyError(
                f"{self.path} already holds a sweep. Add --resume to continue it, or choose "
                "another --out."
            )

    @contextmanager
    def opened(self, plan: Plan, resume: bool) -> Iterator[None]:
        """Be the only writer, of a new sweep or of this same one."""
        with RunFolder(self.path).locked():
            self.check_free(resume)
            if self.started:
                plan.check_same(self.plan())
            self.write("sweep.json", _PLAN.dump_json(plan, indent=1))
            yield

    def plan(self) -> Plan:
        """What the sweep set out to run."""
        with stored(self.path / "sweep.json") as text:
            versioned(text, FORMAT_VERSION, self.path)
            return _PLAN.validate_json(text)

    def run(self, trial: Trial) -> RunFolder:
        """A trial's run folder."""
        return RunFolder(self.path / "runs" / trial.name)

    def ended(self, trial: Trial) -> bool:
        """Whether a trial's run has written its last file."""
        path = self.run(trial).path
        return (path / "summary.json").is_file() and (path / "report.html").is_file()

    def failure(self, trial: Trial) -> str | None:
        """The error that ended a trial's last attempt."""
        path = self.path / "failures" / f"{trial.name}.txt"
        return path.read_text("utf-8") if path.is_file() else None

    def write_failure(self, trial: Trial, error: str | None) -> None:
        """Keep an attempt's error, or forget the previous one's."""
        name = f"failures/{trial.name}.txt"
        if error is None:
            (self.path / name).unlink(missing_ok=True)
        else:
            self.write(name, error)

    def write(self, name: str, content: bytes | str) -> None:
        """Replace one file, atomically."""
        (self.path / name).parent.mkdir(exist_ok=True)
        write_atomically(self.path / name, content)
