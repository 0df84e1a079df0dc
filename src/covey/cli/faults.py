"""What the terminal says when a command cannot go on."""

import errno
import logging
import sys

from covey.errors import CoveyError, printable

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = {
    **dict.fromkeys(_FULL, " What was saved before is whole. Make room, and run it again"),
    errno.EROFS: " Choose a folder that can be written, or make this one so, and run it again",
}


def explained(error: CoveyError | OSError | MemoryError | ModuleNotFoundError) -> str:
    """One message, for what a user can mend."""
    if isinstance(error, ModuleNotFoundError):
        words = (
            f"this needs the package {error.name}, which is not installed. Without torch, "
            "Covey can only use bundles; install it with its dependencies for the rest."
        )
    elif isinstance(error, MemoryError):
        words = "this needs more memory than there is. Use less data, or fewer fleet.workers."
    elif isinstance(error, OSError):
        words = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
        if advice := _ADVICE.get(error.errno or 0):
            words += f"{advice}{''.join(getattr(error, '__notes__', ()))}."
    else:
        words = str(error)
    return f"Error: {printable(words)}"


def warn(words: str) -> None:
    """Write a line to standard error."""
    print(printable(words), file=sys.stderr)


class Notices(logging.Handler):
    """Shows what is logged where no progress display does."""

    def emit(self, record: logging.LogRecord) -> None:
        """Show a notice."""
        warn(self.format(record))
