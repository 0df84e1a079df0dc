"""An adaptation's gain, forgetting and cost, in words and as a section of the report."""

from typing import Any

from markupsafe import Markup

from covey.experiment.schema import Experiment
from covey.runs import wording
from covey.runs.report.templates import render

MOST_CLIENTS = 30


def section(experiment: Experiment, summary: dict[str, Any] | None) -> Markup:
    """Nothing, unless the run continues another."""
    if not summary or "adaptation" not in summary:
        return Markup()
    figures = summary["adaptation"]
    return render(
        "adaptation.html",
        it=figures,
        said=sentences(experiment, figures),
        metric=_metric(summary["classes"] is not None),
        unit=wording.unit(experiment),
        most=MOST_CLIENTS,
    )


def sentences(experiment: Experiment, figures: dict[str, Any]) -> dict[str, str]:
    """One on the `new` data, one on the `old`, and one on the `cost` if there is a comparison."""
    unit, new, old = wording.unit(experiment), figures["new_data"], figures["old_data"]
    said = {"new": "New data: all of it was used, so there is no score before and after."}
    if new:
        said["new"] = f"New data: {_change(new)}, on {new['count']:,} test {unit}."
    if old:
        splits = " and ".join(name for name, count in figures["old_splits"].items() if count)
        said["old"] = (
            f"Old data: {_change(old)}, on {old['count']:,} {unit} that neither run trained on "
            f"(the earlier {splits} data)."
        ) + " That split was random, so both are optimistic." * figures["old_optimistic"]
        if figures["old_tuned"] and figures["old_splits"]["validation"]:
            said["old"] += " The earlier run was tuned on its validation data, which flatters it."
    elif figures["old_in_reach"]:
        said["old"] = "Forgetting was not measured: the earlier run trained on all its data."
    else:
        said["old"] = (
            "The old data is out of reach, so forgetting was not measured, and copies of it among "
            "the new data were not looked for. Name it with --old-data."
        )
    if scratch := figures["cost"].get("scratch"):
        said["cost"] = (
            f"Adapting took {_cost(figures['cost']['adapted'])}; from scratch, {_cost(scratch)}."
        )
    return said


def _metric(classifies: bool) -> str:
    return "accuracy" if classifies else "mae"


def _change(scored: dict[str, Any]) -> str:
    key = _metric("accuracy" in scored["before"])
    before, after = (wording.score(scored[when][key]) for when in ("before", "after"))
    return f"{wording.metric(key)} {before} before and {after} after"


def _cost(cost: dict[str, Any]) -> str:
    spent = (
        f"{cost['rounds']:,} round{'s' * (cost['rounds'] != 1)} and {wording.size(cost['bytes'])}"
    )
    key = _metric("accuracy" in cost["metrics"])
    if key in cost["metrics"]:
        return f"{spent} to reach {wording.score(cost['metrics'][key])}"
    return spent + " until it diverged" * (cost["status"] == "diverged")
