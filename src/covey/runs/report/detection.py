"""The report's section on a threshold, with the precision-recall curves."""

from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from covey.experiment.schema import Experiment
from covey.runs import wording
from covey.runs.report.charts import COLOURS, chart, inline
from covey.runs.report.templates import render

_NAMES = {"test": "Test", "validation": "Validation", "train": "Training"}


def section(experiment: Experiment, summary: dict[str, Any] | None, positive: int) -> Markup:
    """Nothing, unless the run has been scored at a threshold."""
    if not summary or "threshold" not in summary or not summary["scores"]:
        return Markup()
    scores = {
        name: summary["scores"][key] for key, name in _NAMES.items() if key in summary["scores"]
    }
    counts = {
        name: {
            "Found": scored["confusion"][positive][positive],
            "Missed": scored["confusion"][positive][1 - positive],
            "False alarms": scored["confusion"][1 - positive][positive],
        }
        for name, scored in scores.items()
    }
    drawn = {name: scored for name, scored in scores.items() if scored["curve"]}
    return render(
        "detection.html",
        threshold=summary["threshold"],
        rule=wording.threshold_rule(experiment),
        chosen=experiment.evaluation.chooses_threshold,
        unit=wording.unit(experiment),
        scores=scores,
        counts=counts,
        curves=drawn and _curves(drawn),
    )


def _curves(scores: dict[str, Any]) -> Markup:
    def draw(axes: Axes) -> None:
        for (name, scored), colour in zip(scores.items(), COLOURS, strict=False):
            recall, precision = scored["curve"]["recall"], scored["curve"]["precision"]
            # Steps, since precision does not move linearly between two thresholds.
            line = [*recall, 0], [*precision, precision[-1]]
            axes.step(
                *line,
                where="post",
                color=colour,
                label=name,
                linestyle="-" if name == "Test" else ":",
            )
            point = scored["pooled"]["recall"], scored["pooled"]["precision"]
            axes.plot(*point, "o", color=colour, markersize=9, markeredgecolor="white", zorder=3)
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.03), ylim=(0, 1.05))
        axes.legend(frameon=False, loc="lower left")

    return inline(chart(draw))
