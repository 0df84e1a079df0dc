"""The report's part on personal models."""

from collections.abc import Mapping
from typing import Any

from covey.runs import wording
from covey.runs.folder import RunFolder
from covey.runs.report.templates import render
from covey.statistics.scores import LOWER_IS_BETTER

MOST_CLIENTS = 60


def sentence(summary: Mapping[str, Any]) -> str:
    """The pooled scores of the personal models and of those beside them, or nothing."""
    if not (found := summary.get("personalisation")):
        return ""
    if "pooled" not in found:
        return "No client has both training and test data, so the personal models have no score."
    scores = ", ".join(
        f"{way} {'diverged' if value is None else wording.score(value)}"
        for way, value in found["pooled"].items()
    )
    clients = len(found["per_client"])
    over = f"the {clients:,} clients that have" if clients > 1 else "the client that has"
    if clients < found["clients"]:
        over = f"a sample of {clients:,} of the {found['clients']:,} clients that have"
    return f"{wording.metric(found['metric'])}, pooled over {over} a personal model: {scores}."


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing."""
    summary = folder.summary() or {}
    if not (found := summary.get("personalisation")):
        return ""
    best = min if found.get("metric") in LOWER_IS_BETTER else max
    ways = list(found.get("pooled", ()))

    def row(name: str, own: Mapping[str, Any]) -> dict[str, Any]:
        scores = [own[way] for way in ways]
        top = best((it for it in scores if it is not None), default=None)
        return {"name": name, "count": own["count"], "scores": scores, "best": top}

    each = found.get("per_client", {})
    changes = {}
    for way in ways[1:]:
        pairs = [(own["personalised"], own[way]) for own in each.values()]
        if None not in pairs[0]:
            better = sum(mine != other and mine == best(mine, other) for mine, other in pairs)
            changes[way] = better, sum(mine != other for mine, other in pairs) - better
    rows = [row(name, own) for name, own in each.items()]
    experiment = folder.experiment()
    return render(
        "personal.html",
        experiment=experiment,
        found=found,
        sentence=sentence(summary),
        ways=ways,
        changes=changes,
        unit=wording.unit(experiment),
        rows=rows
        and [row("Pooled", found["pooled"] | {"count": found["count"]}), *rows[:MOST_CLIENTS]],
        hidden=max(0, len(rows) - MOST_CLIENTS),
    )
