"""What the terminal takes and shows of an adaptation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from covey.cli.display import say, show_result
from covey.errors import CoveyError
from covey.runs.report.adaptation import sentences

if TYPE_CHECKING:
    from covey import Result


def parse_new(options: Iterable[str]) -> dict[str, list[str]]:
    """Each field's values, which stay text.

    >>> parse_new(["room=attic", "room=07"])
    {'room': ['attic', '07']}
    """
    new: dict[str, list[str]] = {}
    for option in options:
        key, _, value = option.partition("=")
        if not (key and value):
            raise CoveyError(f"--new {option}: write FIELD=VALUE, such as room=attic.")
        new.setdefault(key, []).append(value)
    return new


def show_adaptation(result: Result) -> None:
    """What was gained, forgotten and spent, and then the run's own lines."""
    for sentence in sentences(result.experiment, result.summary["adaptation"]).values():
        say(sentence)
    show_result(result)
