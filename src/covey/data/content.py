"""A recording's bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from covey import limits
from covey.errors import CoveyError, UnreadableError


def read_content(path: Path) -> bytes:
    """The whole file, or `UnreadableError` with the reason."""
    try:
        if not path.is_file():
            raise UnreadableError("there is no such file")
        if (size := path.stat().st_size) > limits.RECORDING_BYTES:
            raise UnreadableError(
                f"it is over {limits.size(limits.RECORDING_BYTES)}; cut it into shorter files"
            )
        if not size:
            raise UnreadableError("it is empty")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"it cannot be opened: {error.strerror}") from None


@contextmanager
def as_reason() -> Iterator[None]:
    """Make a fault in a table the reason why one recording cannot be used."""
    try:
        yield
    except CoveyError as error:
        raise UnreadableError(str(error).removesuffix(".")) from None
