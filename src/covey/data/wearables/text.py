"""Rows of plain numbers, as the public data sets keep them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from covey.data.content import read_content
from covey.errors import UnreadableError


def lines(content: bytes, name: str) -> list[str]:
    """The lines that are not blank."""
    try:
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeError:
        raise UnreadableError(f"{name} is not UTF-8 text") from None
    return [line for line in text.splitlines() if line.strip(" \t,;")]


def rows(text: Sequence[str], name: str, widths: Sequence[int]) -> np.ndarray:
    """`[rows, columns]`, where spaces, tabs, commas or semicolons set the numbers apart."""
    if not text:
        raise UnreadableError(f"{name} has no rows")
    delimiter = next((it for it in ";," if it in text[0]), None)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = np.loadtxt(text, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    except ValueError as error:
        reason = str(error).partition(";")[0].rstrip(".")[:120]
        raise UnreadableError(f"{name} is not rows of {widths[0]} numbers: {reason}") from None
    if found.shape[1] not in widths:
        raise UnreadableError(f"{name} has {found.shape[1]} columns, and not {widths[0]}")
    return found


def read_rows(path: Path, *widths: int) -> np.ndarray:
    """The same, from a file."""
    return rows(lines(read_content(path), path.name), path.name, widths)


def named(numbers: np.ndarray, names: Sequence[str], file: str) -> np.ndarray:
    """The activity that each number stands for, counted from 1."""
    if (wrong := ~np.isin(numbers, np.arange(1, len(names) + 1))).any():
        raise UnreadableError(
            f"{file} has the activity {numbers[wrong][0]:g}, but they run from 1 to {len(names)}"
        )
    return np.asarray(np.array(names)[numbers.astype(int) - 1])
