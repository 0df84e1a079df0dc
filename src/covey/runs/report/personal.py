"""The report's part on: Personal models."""

from covey.runs.folder import RunFolder


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    return ""
