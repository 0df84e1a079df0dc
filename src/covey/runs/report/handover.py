"""The report's part on: Handovers, latency and energy."""

from covey.runs.folder import RunFolder


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    return ""
