"""The program of a worker process: hold a host, and answer its tasks."""

import os
import sys
import traceback
from contextlib import ExitStack
from typing import Any

from covey.errors import ClientError, CoveyError
from covey.fleets import channel


def main() -> None:
    """Serve until the parent closes the pipe, or dies."""
    inbox, replies = channel.to_parent()

    from covey.clients.runtime import tuned
    from covey.fleets import keeping, moving

    session = ExitStack()
    host: Any = None
    arrivals: Any = None
    while True:
        head, *body = inbox.get()
        command, argument = channel.unpack([head])
        try:
            if command == "task":
                names, lent = argument[0], dict(zip(argument[1], body[1:], strict=True))
                reply, changed = keeping.answer(host, body[0], names, lent)
                answer = [*channel.pack([*changed]), reply, *changed.values()]
            elif command == "clients":
                arrivals.take(body[0])
                answer = channel.pack([])
            elif command == "open":
                sys.path[:], folder, runtime = argument
                os.chdir(folder)
                session.enter_context(tuned(*runtime))
                host = channel.unpack(body)
                arrivals = moving.Arrivals(host)
                answer = channel.pack([])
            else:
                session.close()
                host = arrivals = None
                continue
        except CoveyError as error:
            answer = channel.pack(error)
        except Exception:
            answer = channel.pack(ClientError(f"A worker failed:\n{traceback.format_exc()}"))
        sys.stdout.flush()
        channel.write(replies, answer)
        body = answer = []
        lent = changed = {}


if __name__ == "__main__":
    main()
