"""Training in a process of its own, which outlives the page and the studio."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil

from covey.files import write_atomically

_TAIL = 1 << 16
_SLACK = 1  # seconds
_VANISHED = (
    "Training ended without a message. The machine may have been shut down, or run out of "
    "memory. Resume goes on from the last whole round."
)


class Job:
    """`covey run` for one run folder. Its own files lie apart, as a new run's folder is empty."""

    def __init__(self, home: Path, out: Path) -> None:
        self.home, self._out = home, out
        self.experiment = home / "experiment.toml"
        self._log, self._record = home / "log.txt", home / "process.json"
        self._stopped = home / "stopped"

    @property
    def alive(self) -> bool:
        """Whether the process runs."""
        return self._process() is not None

    def start(self) -> None:
        """Start the run, or go on with it."""
        file = self.experiment if self.experiment.exists() else self._out / "experiment.toml"
        self.home.mkdir(parents=True, exist_ok=True)
        self._stopped.unlink(missing_ok=True)
        command = [sys.executable, "-P", "-X", "utf8", "-m", "covey", "run", str(file)]
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                [*command, "--out", str(self._out), "--resume"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # A notebook's kernel sets this, which would fill the log with a progress bar.
                env={key: it for key, it in os.environ.items() if key != "FORCE_COLOR"},
                # Each keeps the studio's Ctrl-C and closing terminal away, on its own system.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        record = {"pid": process.pid, "born": psutil.Process(process.pid).create_time()}
        write_atomically(self._record, json.dumps(record), durable=False)
        Thread(target=process.wait, daemon=True).start()

    def stop(self) -> None:
        """End the process and its workers. The run folder loses only the round in flight."""
        with suppress(psutil.NoSuchProcess):
            if process := self._process():
                self._stopped.touch()
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()

    def error(self) -> str | None:
        """Why the process failed, once it has ended, unless the run has gone on since."""
        if not self._log.exists() or self._overtaken():
            return None
        text = "\n" + self._log.read_bytes()[-_TAIL:].decode(errors="replace").strip()
        if "\nError: " in text:
            return text.partition("\nError: ")[2]
        if "\nTraceback " in text:
            return f"{text.splitlines()[-1]} The whole log is in {self._log}."
        if self._stopped.exists() or (self._out / "summary.json").exists():
            return None
        return _VANISHED

    def _overtaken(self) -> bool:
        """Whether a terminal has resumed the run since the log's last line."""
        files = (self._out / name for name in ("summary.json", "rounds.jsonl"))
        last = self._log.stat().st_mtime
        return any(it.exists() and it.stat().st_mtime > last + _SLACK for it in files)

    def _process(self) -> psutil.Process | None:
        with suppress(OSError, ValueError, psutil.Error):
            record = json.loads(self._record.read_text("utf-8"))
            process = psutil.Process(record["pid"])
            # The system hands a number out again, so the time of birth must match too.
            same = abs(process.create_time() - record["born"]) < 1
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None
