"""The report's part on: Sensitivity, specificity and AUROC."""

from covey.runs.folder import RunFolder


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    return ""
