"""Spike rates, operations and their energy, from counts."""

from typing import Any

from covey.statistics.scores import Tally


def describe(tally: Tally) -> dict[str, Any]:
    """The summary's figures for a pooled tally; none if nothing spikes."""
    return {}
