"""The report's section on spike rates, operations and their energy."""

from markupsafe import Markup

from covey.runs.folder import RunFolder
from covey.runs.report.templates import render
from covey.statistics.holdings import SPLITS

_SILENT, _SATURATED = 0.001, 0.999


def section(folder: RunFolder) -> Markup:
    """Nothing, unless the run has ended and its model has spiking layers."""
    scores = (folder.summary() or {}).get("scores", {})
    split = next((name for name in reversed(SPLITS) if "spikes" in scores.get(name, {})), None)
    if split is None:
        return Markup()
    activity = scores[split]["spikes"]
    rates = {k: it["rate"] for k, it in activity["layers"].items() if it["rate"] is not None}
    return render(
        "spikes.html",
        split="training" if split == "train" else split,
        activity=activity,
        silent=[name for name, rate in rates.items() if rate < _SILENT],
        saturated=[name for name, rate in rates.items() if rate > _SATURATED],
    )
