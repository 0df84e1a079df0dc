"""The report's part on: Spike rates and operations."""

from covey.runs.folder import RunFolder


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    return ""
