"""The program of a sweep's worker process: do one run after another."""

import logging
import os
import sys
from collections.abc import Callable

from covey.errors import CoveyError, DivergedError
from covey.experiment.plugins import describe
from covey.fleets import channel
from covey.fleets.channel import Frames

Tell = Callable[[str, object], None]


class _Notices(logging.Handler):
    """Hands Covey's warnings to the parent, which shows each only once."""

    def __init__(self, tell: Tell) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell("notice", record.getMessage())


def main() -> None:
    """Serve until the parent closes the pipe, or dies."""
    inbox, replies = channel.to_parent()

    def tell(kind: str, content: object) -> None:
        try:
            channel.write(replies, channel.pack((kind, content)))
        except OSError:
            os._exit(0)

    log = logging.getLogger("covey")
    log.addHandler(_Notices(tell))
    log.propagate = False
    shared = [frame.toreadonly() for frame in inbox.get()]  # every run's arrays lie in these
    while True:
        error = attempt(inbox.get(), shared, tell)
        sys.stdout.flush()
        tell("end", error)


def attempt(job: Frames, shared: Frames, tell: Tell) -> str | None:
    """Do one run, and return its error if it has one."""
    from covey.api.running import run

    try:
        # Unpacked afresh, so that nothing which one run does to the user's objects reaches another.
        arguments = channel.unpack(job) | channel.unpack(shared)
        run(**arguments, on_round=lambda now: tell("round", now.round / now.rounds))
    except DivergedError:
        pass  # the run has ended, and its summary says how
    except CoveyError as error:
        return str(error)
    except Exception as error:
        return describe(error)
    return None


if __name__ == "__main__":
    main()
