"""Pass objects between a process and the workers that it started, over pipes.

This is for a user's own code and data on one machine. Tasks and replies cross it already
encoded, as they would cross a network.
"""

import io
import os
import pickle
import struct
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from types import FunctionType, ModuleType
from typing import IO, Any, cast

import cloudpickle
import numpy as np

from covey.experiment.plugins import is_users
from covey.startup import spare_imports

Frames = list[Any]

_LENGTH = struct.Struct("<Q")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the user's own code by value: a worker that imported it might get another version."""

    def __init__(self, file: IO[bytes], buffers: Frames) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self.registered: list[ModuleType] = []

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type | FunctionType | ModuleType):
            module = obj if isinstance(obj, ModuleType) else sys.modules.get(obj.__module__)
            own = module and is_users(getattr(module, "__file__", None) or "")
            if (
                module
                and own
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        return super().reducer_override(obj)


def pack(message: object) -> Frames:
    """Pickle a message. Arrays become frames of their own, without a copy."""
    file, buffers = io.BytesIO(), Frames()
    pickler = _Pickler(file, buffers)
    try:
        pickler.dump(message)
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return [file.getbuffer(), *(buffer.raw() for buffer in buffers)]


def unpack(frames: Frames) -> Any:
    """The message that `pack` made these frames from."""
    return pickle.loads(frames[0], buffers=frames[1:])


def write(pipe: IO[bytes], frames: Frames) -> None:
    """Send frames. One that is a list arrives as its pieces, end to end."""
    pieces = [frame if isinstance(frame, list) else [frame] for frame in frames]
    sizes = [sum(map(len, own)) for own in pieces]
    pipe.write(b"".join(map(_LENGTH.pack, [len(frames), *sizes])))
    for own in pieces:
        pipe.writelines(own)
    pipe.flush()


def listen(pipe: IO[bytes], deliver: Callable[[Frames | None], object]) -> None:
    """In the background, deliver each message's frames, and then `None` when the pipe closes."""

    def read(size: int) -> memoryview:
        content = np.empty(size, np.uint8).data  # NumPy asks for huge pages, so few fault
        if cast(io.BufferedReader, pipe).readinto(content) < size:
            raise EOFError
        return content

    def forever() -> None:
        try:
            while True:
                (count,) = _LENGTH.unpack(read(_LENGTH.size))
                sizes = _LENGTH.iter_unpack(read(_LENGTH.size * count))
                deliver([read(size) for (size,) in sizes])
        except (EOFError, OSError):
            pipe.close()
            deliver(None)

    threading.Thread(target=forever, daemon=True).start()


def to_parent() -> tuple[SimpleQueue[Frames], IO[bytes]]:
    """In a worker: what the parent sends, and the pipe back. The worker ends when that closes."""
    spare_imports()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a user's `print` must not land among the replies
    inbox = SimpleQueue[Frames]()
    listen(requests, lambda frames: inbox.put(frames) if frames else os._exit(0))
    return inbox, replies
