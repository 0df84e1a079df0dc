"""Write files so that a crash leaves the old content or the new, never a part."""

import os
from pathlib import Path
from uuid import uuid4

PARTIAL = ".partial"


def write_atomically(
    path: Path, content: bytes | str, *, durable: bool = True, private: bool = False
) -> None:
    """Replace `path` in one step.

    If `durable`, the content also survives a power cut. If `private`, only its owner can read it.
    """
    partial = path.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
