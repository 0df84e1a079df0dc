"""The report's sections on privacy, attacks and baselines."""

from markupsafe import Markup

from covey.runs.folder import RunFolder


def sections(folder: RunFolder) -> Markup:
    """Those that apply to this run."""
    return Markup()
