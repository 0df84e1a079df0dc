"""Spread a sweep's runs over a Ray cluster. Each runs on one core, and its folder comes back."""

import os
import pickle
import shutil
import tempfile
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from covey.experiment.schema import Fleet
from covey.files import write_atomically
from covey.fleets import channel, cluster
from covey.fleets.channel import Frames
from covey.studies.pool import Event
from covey.studies.worker import attempt


def run_jobs(
    jobs: Sequence[dict[str, Any]], shared: Frames, settings: Fleet
) -> Generator[Event, None, None]:
    """Like the pool's. Ray starts a run again elsewhere if its node is lost."""
    ray, most = cluster.connect(settings), settings.workers or cluster.places(settings)
    task = ray.remote(num_cpus=1, num_gpus=settings.gpus, max_calls=0)(_run)
    stored = ray.put([pickle.PickleBuffer(frame) for frame in shared])
    waiting, busy = deque(enumerate(jobs)), dict[Any, int]()
    try:
        while waiting or busy:
            while waiting and len(busy) < most:
                position, job = waiting.popleft()
                busy[task.remote(job, stored, os.getcwd())] = position  # noqa: PTH109
            (call,), _ = ray.wait(list(busy))
            position = busy.pop(call)
            try:
                error, files = ray.get(call)
            except ray.exceptions.RayError as lost:
                error, files = f"Its Ray worker failed. {lost}", {}
            _store(Path(jobs[position]["out"]), files)
            yield position, "end", error
    finally:
        for call in busy:
            ray.cancel(call, force=True)


def _run(job: dict[str, Any], shared: Frames, home: str) -> tuple[str | None, dict[str, bytes]]:
    """On a node, which need not see the sweep's folder."""
    if Path(home).is_dir():
        os.chdir(home)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COVEY_KEYS"] = f"{scratch}/keys"  # such a run is never resumed
        out = Path(scratch, "run")
        own = job | {"out": out, "set": job["set"] | {"fleet": {"workers": 1}}}
        error = attempt(channel.pack(own), [bytearray(it) for it in shared], lambda *_: None)
        files = (path for path in out.rglob("*") if path.is_file())
        return error, {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def _store(folder: Path, files: dict[str, bytes]) -> None:
    """The summary comes last, since it marks the run as ended."""
    shutil.rmtree(folder, ignore_errors=True)
    for name in sorted(files, key=lambda name: name == "summary.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
