"""The errors that Covey raises for a user to read and act on."""

import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches


class CoveyError(Exception):
    """Bad input or settings. The message names the file or key and says what to do."""


class UnreadableError(CoveyError):
    """One recording cannot be used. The message is the reason, without the file's name."""


class EmptySplitError(CoveyError):
    """The data is readable, but too little for the split."""


class EmptyHoldoutError(CoveyError):
    """Each held-out value occurs in the data, but never all of them together."""


class DamagedTableError(CoveyError):
    """A file is not the workbook or Parquet table that its name says."""


class MissingColumnError(CoveyError):
    """A table lacks a column that is needed, or is empty."""


class SpellingError(CoveyError):
    """Two names differ so little that they may be one."""


class ClientError(CoveyError):
    """A client's code raised. The message holds the client's name and its traceback."""


class DivergedError(CoveyError):
    """Training blew up. The run folder keeps the last finite model."""


def missing_extra(what: str, extra: str) -> CoveyError:
    """The error for an optional library that is absent, with the command that installs it.

    That names the libraries and this Python, so it works wherever Covey itself came from.
    """
    from importlib import metadata, util

    split = (line.partition(";") for line in metadata.requires("covey") or ())
    wanted = [f'"{name}"' for name, _, marker in split if extra in re.split("['\"]", marker)]
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    pip = f"{python} -m pip install" if util.find_spec("pip") else f"uv pip install -p {python}"
    return CoveyError(f"{what}. Install the extra {extra!r}: {pip} {' '.join(wanted)}")


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short.

    >>> listing("abcd", most=2)
    'a, b and 2 more'
    """
    words = [str(name) for name in names]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most} more"


def printable(text: str) -> str:
    """Keep a control character in a name from steering the terminal.

    >>> printable("a\\x1b[2Jb")
    'a?[2Jb'
    """
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


def suggestion(typed: object, choices: Iterable[str]) -> str:
    """Point from a mistyped name to the nearest valid one, or else list them all.

    >>> suggestion("epoch", ["epochs", "lr"])
    "Did you mean 'epochs'?"
    """
    choices = list(choices)
    near = get_close_matches(str(typed).lower(), choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {listing(choices, 20)}."
