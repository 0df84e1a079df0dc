"""The report's section on sensitivity, specificity and AUROC, with the ROC curves."""

from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from covey.runs import wording
from covey.runs.folder import RunFolder
from covey.runs.report.charts import COLOURS, chart, inline
from covey.runs.report.templates import render
from covey.statistics.clinical import NAMES

_MOST_ROWS, _LONGEST_NAME = 60, 24


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    scores = (folder.summary() or {}).get("scores", {})
    split = next((name for name in ("test", "validation", "train") if name in scores), "")
    if not (found := scores.get(split, {}).get("clinical")):
        return ""
    problem, experiment = folder.facts().problem, folder.experiment()
    rows = list(zip(map(str, problem.classes or ()), found["classes"], strict=True))
    if binary := len(rows) == 2:
        rows = [rows[problem.positive]]
    drawn = [(name, own) for name, own in rows if "roc" in own]
    return render(
        "clinical.html",
        names=NAMES,
        rows=rows[:_MOST_ROWS],
        more=len(rows) > _MOST_ROWS,
        macro=None if binary else found["macro"],
        split="training" if split == "train" else split,
        unit=wording.unit(experiment),
        intervals=wording.independent(experiment),
        thresholded=bool(problem.thresholds),
        curves=drawn and _curves(drawn),
    )


def _curves(rows: list[tuple[str, dict[str, Any]]]) -> Markup:
    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color="#c5ccd3", linewidth=1)
        lines = []
        for number, (_, own) in enumerate(rows):
            again, place = divmod(number, len(COLOURS))
            rates = own["roc"]["false_positive_rate"], own["roc"]["sensitivity"]
            lines += axes.plot(*rates, "--" if again else "-", color=COLOURS[place])
            point = 1 - own["specificity"]["value"], own["sensitivity"]["value"]
            axes.plot(*point, "o", color=COLOURS[place], markeredgecolor="white", zorder=3)
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.02, 1), ylim=(0, 1.03))
        labels = [name[:_LONGEST_NAME] for name, _ in rows]
        axes.legend(lines, labels, frameon=False, loc="lower right", ncols=1 + (len(rows) > 6))

    return inline(chart(draw, 4.6, 3.6))
