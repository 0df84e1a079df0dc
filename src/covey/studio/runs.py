"""The runs in one folder, and the state that each is in, all read from disk."""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Any

from covey.errors import CoveyError
from covey.files import stored, write_atomically
from covey.runs.folder import DEVICES, RunFolder
from covey.studio.jobs import Job
from covey.text import natural

_JOBS = ".studio"
_SILENCE = 15  # seconds without a new devices.json, after which the server is taken to be gone


class State(StrEnum):
    """Where a run stands, as the page says it."""

    PREPARING = "Preparing"
    TRAINING = "Training"
    SERVING = "Serving"
    STOPPED = "Stopped"
    FAILED = "Failed"
    FINISHED = "Finished"


class Run:
    """A run folder, with the process that the studio may have started for it."""

    def __init__(self, shelf: Path, name: str) -> None:
        self.name, self.path = name, shelf / name
        self.folder = RunFolder(self.path)
        self.job = Job(shelf / _JOBS / name, self.path)

    @property
    def served(self) -> bool:
        """Whether real devices train it."""
        return (self.path / DEVICES).is_file()

    @property
    def ended(self) -> bool:
        """Whether it has a final model."""
        return (self.path / "summary.json").is_file()

    @property
    def resumable(self) -> bool:
        """Whether `covey run` is the command that goes on with it."""
        return not (self.ended or self.served or (self.path / "adaptation.json").exists())

    @property
    def removable(self) -> bool:
        """Whether it is only a job: one that ended before training, or whose run was deleted."""
        return not (self.folder.started or self.served or self.job.alive)

    def models(self) -> dict[str, str | None]:
        """The models that it ended with, by title: each one's client, or `None` if it is shared."""
        summary = self.folder.summary() or {}
        found: dict[str, str | None] = {}
        if summary.get("model") == "personalised":
            own: RunFolder | None = self.folder
        else:
            found["The shared model"] = None
            tuned = RunFolder(self.path / "personal")
            own = tuned if summary and tuned.summary() else None
        return found | {f"{name}'s own": name for name in (own.facts().holdings if own else ())}

    def state(self) -> State:
        """Where it stands now."""
        if self.job.alive:
            return State.TRAINING if self.folder.started else State.PREPARING
        if self.ended:
            return State.FAILED if self.job.error() else State.FINISHED
        if self.served:
            fresh = time.time() - (self.path / DEVICES).stat().st_mtime < _SILENCE
            return State.SERVING if fresh else State.STOPPED
        if self.folder.busy:
            return State.TRAINING
        return State.FAILED if self.job.error() else State.STOPPED

    def devices(self) -> list[dict[str, Any]]:
        """What the server last said of each device."""
        with stored(self.path / DEVICES, "Serving the run writes it again.") as text:
            return [dict(device) for device in json.loads(text)["devices"]]

    def resume(self) -> None:
        """Go on, unless another tab or a terminal already does."""
        if self.resumable and self.state() in (State.STOPPED, State.FAILED):
            self.job.start()

    def forget(self) -> None:
        """Drop a job that has no run. A run's own folder is never deleted."""
        if self.removable:
            shutil.rmtree(self.job.home, ignore_errors=True)


class Shelf:
    """The folder that holds the runs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.is_file() or RunFolder(self.path).started:
            raise CoveyError(f"{self.path} is not a folder of runs. Name the folder above it.")

    def __getitem__(self, name: str) -> Run:
        return Run(self.path, name)

    def names(self) -> list[str]:
        """The runs, in the order of their names."""
        marks = ("*/run.json", f"*/{DEVICES}", f"{_JOBS}/*/experiment.toml")
        found = {file.parent.name for mark in marks for file in self.path.glob(mark)}
        # A name that is not Unicode cannot be sent to the page.
        return sorted(filter(str.isprintable, found), key=natural)

    def start(self, stem: str, experiment: str) -> Run:
        """Train an experiment file's text in a new folder."""
        stem = re.sub(r"[^\w+-]+", "-", stem)[:80]
        for number in count(1):
            run = self[f"{stem}-{number}"]
            with suppress(FileExistsError):
                if not run.path.exists():
                    run.job.home.mkdir(parents=True)
                    break
        write_atomically(run.job.experiment, experiment)
        run.job.start()
        return run
