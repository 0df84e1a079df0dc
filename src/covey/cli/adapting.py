"""What the terminal shows of an adaptation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from covey.cli.display import say, show_result
from covey.runs.report.adaptation import sentences

if TYPE_CHECKING:
    from covey import Result


def show_adaptation(result: Result) -> None:
    """What was gained, forgotten and spent, and then the run's own lines."""
    for sentence in sentences(result.experiment, result.summary["adaptation"]).values():
        say(sentence)
    show_result(result)
