"""The program of a worker process: hold a host, and answer its tasks."""

import os
import sys
import traceback
from contextlib import ExitStack
from typing import Any, get_args

from covey.errors import ClientError, CoveyError
from covey.fleets import channel


def main() -> None:
    """Serve until the parent closes the pipe, or dies."""
    inbox, replies = channel.to_parent()

    from covey.clients.runtime import tuned
    from covey.federation.messages import Task
    from covey.fleets import keeping, moving
    from covey.updates import wire

    session = ExitStack()
    host: Any = None
    arrivals: Any = None
    task: Any
    reply: Any
    while True:
        head, *body = inbox.get()
        command, argument = channel.unpack([head])
        try:
            if command == "task":
                names, holders = argument
                lent = dict(zip(holders, body[1:], strict=True))
                task = wire.view(body[0], *get_args(Task))
                reply, changed = keeping.answer(host, task, names, lent)
                answer = [*channel.pack([*changed]), wire.pieces(reply), *changed.values()]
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
        except (CoveyError, OSError) as error:
            answer = channel.pack(error)
        except Exception:
            answer = channel.pack(ClientError(f"A worker failed:\n{traceback.format_exc()}"))
        sys.stdout.flush()
        channel.write(replies, answer)
        body = answer = []
        lent = changed = {}
        task = reply = None


if __name__ == "__main__":
    main()
