"""Compose `summary.json`."""

from collections.abc import Mapping
from typing import Any

from covey.experiment.schema import Experiment
from covey.federation.round import Record
from covey.federation.stopping import Referee
from covey.runs.folder import FORMAT_VERSION
from covey.statistics import forecasts
from covey.statistics.holdings import Problem
from covey.statistics.scores import Tally, pool, scores


def summarise(
    experiment: Experiment,
    problem: Problem,
    referee: Referee,
    records: list[Record],
    tallies: Mapping[str, Mapping[str, Tally]],
) -> dict[str, Any]:
    """The final figures, from each client's tally for each scored split."""
    scored = {split: _scored(by_client, problem) for split, by_client in tallies.items()}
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
    if experiment.forecast:
        pooled = {split: pool(by_client.values()) for split, by_client in tallies.items()}
        reach = {"records_per_reading": experiment.records_per_reading}
        summary["forecast"] = reach | forecasts.describe(pooled)
    return summary


def _scored(by_client: Mapping[str, Tally], problem: Problem) -> dict[str, Any]:
    total = pool(by_client.values())
    scored: dict[str, Any] = {
        "count": _count(total),
        "pooled": scores(total, problem.positive),
        "per_client": {
            name: {"count": _count(tally), **scores(tally, problem.positive)}
            for name, tally in by_client.items()
        },
    }
    if "confusion" in total:
        scored["confusion"] = total["confusion"].tolist()
    if "window_confusion" in total:
        scored["per_window"] = scores({"confusion": total["window_confusion"]}, problem.positive)
    return scored


def _count(tally: Tally) -> int:
    return int(tally["confusion"].sum() if "confusion" in tally else tally["samples"])
