"""Compose `summary.json`."""

from collections.abc import Mapping
from typing import Any

from covey.experiment.schema import Experiment
from covey.federation.round import Record
from covey.federation.stopping import Referee
from covey.runs import wording
from covey.runs.folder import FORMAT_VERSION
from covey.statistics import clinical, forecasts, spikes, thresholds
from covey.statistics.holdings import Problem
from covey.statistics.scores import Tally, pool, scores

UNLISTED = "\0"
"""In place of a name: the clients whose tallies came pooled."""


def summarise(
    experiment: Experiment,
    problem: Problem,
    referee: Referee,
    records: list[Record],
    tallies: Mapping[str, Mapping[str, Tally]],
) -> dict[str, Any]:
    """The final figures, from each client's tally for each scored split."""
    threshold = _threshold(experiment, problem, tallies)
    if threshold and problem.thresholds:
        index = problem.thresholds.index(threshold["value"])
        tallies = {
            split: {
                name: thresholds.applied(it, problem.positive, index) for name, it in own.items()
            }
            for split, own in tallies.items()
        }
    scored = {split: _scored(own, problem, experiment) for split, own in tallies.items()}
    summary = {
        "format_version": FORMAT_VERSION,
        "status": referee.verdict,
        "reason": referee.reason,
        "rounds": len(records),
        **{key: sum(r[key] for r in records) for key in ("bytes_up", "bytes_down", "seconds")},
        "metrics": scored["test"]["pooled"] if "test" in scored else {},
        "model": "personalised" if experiment.model.local else "global",
        "unit": experiment.evaluation.unit,
        "optimistic": experiment.split.kind == "random",
        "classes": problem.classes,
        "scores": scored,
    }
    if threshold:
        summary["threshold"] = threshold
    if experiment.forecast:
        pooled = {split: pool(by_client.values()) for split, by_client in tallies.items()}
        reach = {"records_per_reading": experiment.records_per_reading}
        summary["forecast"] = reach | forecasts.describe(pooled, not experiment.keeps_scores)
    return summary


def _threshold(
    experiment: Experiment, problem: Problem, tallies: Mapping[str, Mapping[str, Tally]]
) -> dict[str, Any] | None:
    """The stated threshold, or the one that validation data gives. A diverged run has no data."""
    settings, value = experiment.evaluation, experiment.evaluation.threshold
    if not (value and problem.thresholds and problem.classes):
        return None
    if settings.chooses_threshold:
        if "validation" not in tallies:
            return None
        counts = pool(tallies["validation"].values())["histogram"]
        index = thresholds.choose(counts, problem.thresholds, problem.positive, settings)
        value = problem.thresholds[index]
    return {"value": value, "positive": problem.classes[problem.positive]}


def _scored(
    by_client: Mapping[str, Tally], problem: Problem, experiment: Experiment
) -> dict[str, Any]:
    total = pool(by_client.values())
    scored: dict[str, Any] = {
        "count": _count(total),
        "pooled": scores(total, problem.positive),
        "per_client": {k: _own(tally, problem) for k, tally in by_client.items() if k != UNLISTED},
    }
    if "confusion" in total:
        scored["confusion"] = total["confusion"].tolist()
    if "ranks" in total:
        intervals = wording.independent(experiment)
        scored["clinical"] = clinical.describe(total["confusion"], total["ranks"], intervals)
    if activity := spikes.describe(total):
        scored["spikes"] = activity
    if problem.thresholds:
        scored["curve"] = thresholds.curve(total["histogram"], problem.thresholds, problem.positive)
    if "window_confusion" in total:
        scored["per_window"] = scores({"confusion": total["window_confusion"]}, problem.positive)
    return scored


def _own(tally: Tally, problem: Problem) -> dict[str, float]:
    own = {"count": _count(tally), **scores(tally, problem.positive)}
    if problem.thresholds and not tally["confusion"][problem.positive].any():
        del own["recall"]  # a client without events has missed none
    return own


def _count(tally: Tally) -> int:
    return int(tally["confusion"].sum() if "confusion" in tally else tally["samples"])
