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
    from covey.updates import wire

    session = ExitStack()
    host: Any = None
    while True:
        head, *body = inbox.get()
        command, argument = channel.unpack([head])
        try:
            if command == "task":
                reply = host.handle(wire.decode(body[0], *get_args(Task)), argument)
                answer = [*channel.pack(None), wire.encode(reply)]
            elif command == "open":
                sys.path[:], folder, runtime = argument
                os.chdir(folder)
                session.enter_context(tuned(*runtime))
                host = channel.unpack(body)
                answer = channel.pack(None)
            else:
                session.close()
                host = reply = None
                continue
        except CoveyError as error:
            answer = channel.pack(error)
        except Exception:
            answer = channel.pack(ClientError(f"A worker failed:\n{traceback.format_exc()}"))
        sys.stdout.flush()
        channel.write(replies, answer)


if __name__ == "__main__":
    main()
