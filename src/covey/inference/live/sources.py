"""Where a sensor's bytes come from: a growing file, a pipe, or a serial port.

Each source gives empty bytes a few times a second while nothing arrives, so that a silence can be
noticed.
"""

import os
import re
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import BinaryIO

from covey.errors import CoveyError

PART = 1 << 17  # bytes at a time, which bounds the memory
BAUD = 921_600  # what ESP32-CSI-Tool and esp-csi send at
_POLL = 0.1  # seconds
_MARK = 256  # bytes by which a file is known to be the one that was read
_HOLE = bytes(PART)  # a writer that does not append goes on at its old place in an emptied file


@dataclass(frozen=True)
class Break:
    """The bytes that follow do not continue those before.

    Attributes:
        head: The start of their file, if they come from later in it.
    """

    head: bytes = b""


Parts = Generator[bytes | Break]
Source = str | os.PathLike[str] | Iterable[bytes]


def open_source(source: Source, follow: bool, from_end: bool, baud: int | None) -> Parts:
    """The parts of a file, of `-` for standard input, of a port, or of any iterable of bytes."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    path = Path(name or "").expanduser()
    port = name is not None and (path.is_char_device() or re.fullmatch(r"(?i)COM\d+", name))
    port, file = port and name != "/dev/stdin", name not in (None, "-") and path.is_file()
    if baud is not None and not port:
        raise CoveyError("--baud has no effect unless the source is a serial port.")
    if (from_end or not follow) and not file:
        option = "--from-end" if from_end else "--no-follow"
        raise CoveyError(f"{option} has no effect unless the source is a file.")
    if from_end and not follow:
        raise CoveyError("--from-end with --no-follow would read nothing.")
    if file:
        return _file(path, follow, from_end)
    if port:
        return _serial(str(path), BAUD if baud is None else baud)
    if not isinstance(source, str | os.PathLike):
        read = getattr(source, "read1", None) or getattr(source, "read", None)
        return _piped(lambda: iter(partial(read, PART), b"") if read else source)
    if name in ("-", "/dev/stdin"):
        return _piped(lambda: iter(partial(os.read, 0, PART), b""))
    if path.is_fifo():
        return _piped(partial(_fifo, path))
    raise CoveyError(f"{name} is not a file or a serial port. For standard input, write -.")


def _file(path: Path, follow: bool, from_end: bool) -> Parts:
    """Follow the name: when the file is replaced or emptied, start again from its first byte."""
    file: BinaryIO = path.open("rb", buffering=0)
    try:
        if from_end and (head := file.read(PART)):
            yield Break(head)
            file.seek(0, os.SEEK_END)
        mark = _behind(file)
        while True:
            if _behind(file) != mark:  # it may already have grown past where it was cut
                file.seek(0)
                yield Break()
            part, mark = file.read(PART), _behind(file)
            if not (part or follow):
                return
            if part == _HOLE:
                continue
            yield part
            if not part and (successor := _successor(path, file)):
                yield file.read()
                file.close()
                file, mark = successor, b""
                yield Break()
            elif len(part) < PART and follow:
                time.sleep(_POLL)
    finally:
        file.close()


def _behind(file: BinaryIO) -> bytes:
    """The bytes before the file's position, as they are now."""
    position = file.tell()
    file.seek(max(0, position - _MARK))
    found = file.read(min(position, _MARK))
    file.seek(position)
    return found


def _successor(path: Path, file: BinaryIO) -> BinaryIO | None:
    """The file that has taken this one's name, once its writer has moved on to it."""
    with suppress(FileNotFoundError):
        if (now := path.stat()).st_size and not os.path.samestat(now, os.fstat(file.fileno())):
            return path.open("rb", buffering=0)
    return None


def _serial(name: str, baud: int) -> Parts:
    """A port that is unplugged is a silence, and is opened again when it is back."""
    import serial

    try:
        port = serial.Serial(name, baud, timeout=_POLL)
    except (OSError, ValueError, OverflowError) as error:
        raise CoveyError(f"{name} cannot be opened as a serial port: {error}") from None
    with port:
        while True:
            try:
                if not port.is_open:
                    port.open()
                    yield Break()
                yield port.read(PART)
            except OSError:
                port.close()
                time.sleep(_POLL)
                yield b""


def _fifo(path: Path) -> Iterable[bytes]:
    with path.open("rb", buffering=0) as pipe:
        yield from iter(partial(pipe.read, PART), b"")


def _piped(produce: Callable[[], Iterable[bytes]]) -> Parts:
    """Read in a thread, since Windows cannot wait on a pipe with a time limit."""
    queue = Queue[bytes | Exception | None](maxsize=8)

    def pump() -> None:
        try:
            for content in produce():
                if not isinstance(content, bytes | bytearray):
                    raise CoveyError("A source must give bytes. Open a file with 'rb'.")
                for start in range(0, len(content), PART):
                    queue.put(bytes(content[start : start + PART]))
            queue.put(None)
        except Exception as error:
            queue.put(error)

    Thread(target=pump, daemon=True).start()
    while True:
        try:
            part = queue.get(timeout=_POLL)
        except Empty:
            part = b""
        if part is None:
            return
        if isinstance(part, Exception):
            raise part
        yield part
