"""The report's section on handovers, latency and energy."""

from covey.runs.folder import RunFolder
from covey.runs.handover import handover
from covey.runs.report.templates import render
from covey.statistics import energy

_SPLITS = {"test": "Test", "validation": "Validation", "train": "Training"}


def section(folder: RunFolder) -> str:
    """Nothing, unless a run on boxes or frames has been scored."""
    settings, summary = folder.experiment().blockage, folder.summary()
    if not (settings and summary and summary["scores"]):
        return ""
    found = handover(folder.path)
    return render(
        "handover.html",
        found=found,
        failures={name: found.failures[it] for it, name in _SPLITS.items() if it in found.failures},
        settings=settings,
        constants=energy,
        served=folder.served,
        baseline=bool(summary.get("baselines", {}).get("centralised")),
    )
