"""Covey's own files. A crash or a full disk leaves the old content or the new, never a part."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from covey import limits
from covey.errors import CoveyError

PARTIAL = ".partial"

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What parsing damaged content, and looking into the result, can raise."""


def write_atomically(
    path: Path,
    content: bytes | str | list[bytes | memoryview],
    *,
    durable: bool = True,
    private: bool = False,
) -> None:
    """Replace `path` in one step.

    If `durable`, the content also survives a power cut. If `private`, only its owner can read it.
    """
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    partial = path.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        with naming(path):
            partial.touch(0o600 if private else 0o666)
            with partial.open("wb") as file:
                file.writelines(encoded if isinstance(encoded, list) else [encoded])
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
    if durable and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def append_line(path: Path, line: str, *, durable: bool = True) -> None:
    """Add a line, with its ending, to a log. If it does not fit, none of it stays."""
    with naming(path), path.open("ab", buffering=0) as file:
        end, rest = file.tell(), line.encode()
        try:
            while rest:
                rest = rest[file.write(rest) :]
            if durable:
                os.fsync(file.fileno())
        except OSError:
            file.truncate(end)
            raise


def check_new(out: Path) -> None:
    """Refuse a place for a folder of results where writing would overwrite anything."""
    if out.is_dir() and {it.name for it in out.iterdir()} <= {".DS_Store"}:
        return
    if out.exists() or out.is_symlink():
        raise CoveyError(f"{out} already exists, and is not an empty folder. Choose a new --out.")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A scratch folder whose content becomes `out`'s if the block ends well, and else is gone."""
    check_new(out)
    there = out.is_dir()  # it may be a mount point or the working directory, so it must stay
    whole = out / PARTIAL if there else out.with_name(f".{uuid4().hex}{PARTIAL}")
    taken = CoveyError(f"Another command is writing to {out}. Choose a new --out.")
    try:
        with naming(out):
            whole.mkdir(parents=True)
    except FileExistsError:
        raise taken from None
    try:
        with naming(out):
            yield whole
            if {it.name for it in out.glob("*")} - {".DS_Store", whole.name}:
                raise taken
            for part in [*whole.iterdir()] if there else [whole]:
                part.rename(out / part.name if there else out)
    finally:
        shutil.rmtree(whole, ignore_errors=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Have an `OSError` name this file. A full disk's names none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def only_writer(lock: Path, otherwise: str) -> Iterator[None]:
    """Hold a lock, or refuse with the message `otherwise`. The system lifts it if we die."""
    from filelock import FileLock, Timeout

    try:  # a reader that asks whether a folder is busy holds the lock for a moment
        held = FileLock(lock).acquire(timeout=0.2)
    except Timeout:
        raise CoveyError(otherwise) from None
    with held:
        yield


@contextmanager
def stored(path: Path, advice: str = "Restore it from a copy.") -> Iterator[str]:
    """The text of a file that Covey wrote. If the block cannot parse it, the user is told so."""
    try:
        if not path.is_file():
            raise ValueError
        if path.stat().st_size > limits.STORED_BYTES:
            raise CoveyError(f"{path} is over {limits.size(limits.STORED_BYTES)}. {advice}")
        yield path.read_text("utf-8-sig")
    except MALFORMED:
        raise CoveyError(f"{path} is missing or damaged. {advice}") from None


def versioned(text: str, newest: int, owner: Path) -> dict[str, Any]:
    """A JSON table, unless its `format_version` is a later Covey's."""
    table: dict[str, Any] = json.loads(text)
    if (version := table["format_version"]) > newest:
        raise CoveyError(f"{owner} has format {version}. Upgrade Covey to open it.")
    return table
