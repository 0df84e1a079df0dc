"""The cases of `everything.py`."""

from collections.abc import Callable
from dataclasses import dataclass

Work = Callable[[], object]
"""What is timed. If it returns a float, those are the seconds that count."""


@dataclass(frozen=True)
class Case:
    """One thing to time.

    Attributes:
        size: The usual size in words. Its first number is the one that grows.
        prepare: Given 1 or 10, makes an input of so many times that size, and returns the work.
        warm: Whether to do the work once before it is timed.
    """

    name: str
    size: str
    prepare: Callable[[int], Work]
    grows: bool = True
    warm: bool = True
