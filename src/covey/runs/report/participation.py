"""The report's part on: Who took part when, and at what cost."""

from covey.runs.folder import RunFolder


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    return ""
