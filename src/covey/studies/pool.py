"""Share the cores among whole runs: each worker process does one at a time."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from typing import Any

from covey.errors import CoveyError
from covey.experiment.plugins import describe
from covey.fleets import channel
from covey.fleets.channel import Frames
from covey.fleets.processes import Inbox, Worker

Event = tuple[int, str, Any]
"""A job's position, and then `round` with the share done, `notice` with its text, or `end` with
the error, if there was one."""


class _Runner(Worker):
    """A worker whose program is `covey.studies.worker`."""

    def __init__(self, inbox: Inbox, shared: Frames) -> None:
        self.inbox = inbox
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "covey.studies.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
        )
        assert self.process.stdout
        channel.listen(self.process.stdout, lambda frames: inbox.put((self, frames)))
        self.send(shared)


def pack_shared(arguments: dict[str, Any]) -> Frames:
    """The arguments of `covey.run` that every job has, ready to be sent once to each worker."""
    try:
        return channel.pack(arguments)
    except Exception as error:
        raise CoveyError(
            f"Your model or data cannot go to another process, as a sweep needs. {describe(error)}"
        ) from error


def run_jobs(
    jobs: Sequence[dict[str, Any]], shared: Frames, cores: int
) -> Generator[Event, None, None]:
    """Call `covey.run` with each job's arguments. Closing the generator ends the workers."""
    waiting, inbox = deque(enumerate(jobs)), Inbox()
    busy: dict[Worker, int] = {}
    idle: list[Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < cores:
                worker = idle.pop() if idle else _Runner(inbox, shared)
                busy[worker], job = waiting.popleft()
                worker.send(channel.pack(job))
            worker, frames = inbox.get()
            if frames is None:
                code = worker.process.wait()
                worker.kill()
                if worker in busy:
                    advice = "If memory ran out, lower fleet.workers."
                    yield busy.pop(worker), "end", f"Its process ended with code {code}. {advice}"
                continue
            position, (kind, content) = busy[worker], channel.unpack(frames)
            if kind == "end":
                idle.append(worker)
                del busy[worker]
            yield position, kind, content
    finally:
        for worker in [*busy, *idle]:
            worker.kill()
