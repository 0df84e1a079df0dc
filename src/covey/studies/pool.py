"""Share the cores among whole runs: each worker process does one at a time."""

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
                if not idle:
                    idle.append(Worker("covey.studies.worker", inbox))
                    idle[0].send(shared)
                worker = idle.pop()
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
