"""Worker processes that outlive a run, because starting one means importing torch.

They are started afresh and never forked, which hangs once torch has run threads and does not exist
on Windows. They do not import the user's script, so it needs no `__main__` guard.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from covey.fleets import channel
from covey.fleets.channel import Frames

Inbox = SimpleQueue[tuple["Worker", Frames | None]]

_idle: list["Worker"] = []


class Worker:
    """One process. What it sends goes to `inbox`, and `None` when it ends."""

    def __init__(self, program: str = "covey.fleets.worker", inbox: Inbox | None = None) -> None:
        self.inbox = inbox or Inbox()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
        )
        assert self.process.stdin and self.process.stdout
        for pipe in (self.process.stdin, self.process.stdout):
            _widen(pipe)
        channel.listen(self.process.stdout, lambda frames: self.inbox.put((self, frames)))

    def send(self, frames: Frames) -> None:
        """Send a message. If the worker has died, its inbox will say so."""
        assert self.process.stdin
        with suppress(OSError):
            channel.write(self.process.stdin, frames)

    def kill(self) -> None:
        """End the process now."""
        assert self.process.stdin
        self.process.kill()
        with suppress(OSError):
            self.process.stdin.close()
        self.process.wait()


def _widen(pipe: IO[bytes]) -> None:
    """A model that fits in the pipe crosses it without waiting on the other side."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # past the user's allowance
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def cores() -> int:
    """The cores that this process may use, within any container's limit."""
    from joblib import cpu_count

    return int(cpu_count())


def warm_up(count: int) -> None:
    """Have some workers start now, so that they import torch while this process does."""
    _idle.extend(Worker() for _ in range(count - len(_idle)))


def borrow(count: int, inbox: Inbox) -> list[Worker]:
    """Take workers for one run."""
    _idle[:] = [worker for worker in _idle if worker.process.poll() is None]
    warm_up(count)
    workers = [_idle.pop(0) for _ in range(count)]
    for worker in workers:
        worker.inbox = inbox
    return workers


def give_back(workers: list[Worker]) -> None:
    """Keep workers for the next run."""
    _idle.extend(workers)


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().kill()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
