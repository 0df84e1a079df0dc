"""Which figures a sweep's report has."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from covey.runs.folder import RunFolder
from covey.runs.report import figures
from covey.runs.report.charts import Series
from covey.runs.report.curves import curve, curve_keys
from covey.runs.report.tables import Estimate, heading, label
from covey.statistics.scores import CLASSIFICATION, REGRESSION
from covey.studies.summary import FINISHED, Row

_MOST_DOTS = 30
_VAGUE = ("kind", "fraction", "clients", "unit")


@dataclass(frozen=True)
class Figure:
    """A figure, with a name for its file."""

    name: str
    title: str
    svg: str


def of_results(summary: Row) -> list[Figure]:
    """The test score of each result, and against each compared key that is a number."""
    metric, results, keys = summary["metric"], summary["results"], summary["compared"]
    title, found = heading("Test", metric), []
    rows = {}
    for result in results[:_MOST_DOTS]:
        scores = [choice["test"].get(metric) for choice in result["choices"]]
        known = [score for score in scores if score is not None]
        rows[_name(result["values"]) or "Result"] = Estimate.of(result["test"][metric]), known
    if any(known for _, known in rows.values()):
        cut = f" (the first {_MOST_DOTS})" if len(results) > _MOST_DOTS else ""
        words = f"Mean and interval, with a tick for each run{cut}"
        found.append(Figure("results", words, figures.dots(rows, title, _limits(metric))))
    numbers = [k for k in keys if any(type(it["values"].get(k)) in (int, float) for it in results)]
    return found + _against(results, numbers, "test", metric)


def of_settings(summary: Row) -> list[Figure]:
    """The validation score against each key that was chosen on it."""
    return _against(summary["settings"], summary["chosen"], "validation", summary["metric"])


def of_learning(summary: Row, folders: Mapping[str, RunFolder]) -> list[Figure]:
    """Mean curves of each setting; or, where those are too many, of each result's chosen runs."""
    lines: dict[str, list[str | None]] = {}
    if by_setting := len(summary["settings"]) <= figures.MOST_SERIES:
        for run in summary["runs"]:
            name = run["name"] if run["status"] == FINISHED else None
            lines.setdefault(_name(run["values"]), []).append(name)
    else:
        for result in summary["results"]:
            lines[_name(result["values"])] = [choice["run"] for choice in result["choices"]]
    records = {
        line: [folders[name].records() for name in names if name]
        for line, names in lines.items()
        if all(names)
    }
    found = []
    for title, keys in curve_keys([summary["metric"]]).items():
        means = {line: _mean([curve(it, keys) for it in own]) for line, own in records.items()}
        if series := {line: points for line, points in means.items() if points}:
            words = title if by_setting else f"{title} of the chosen runs"
            found.append(Figure(f"learning-{keys[0]}", words, figures.curves(series, title)))
    return found


def _against(rows: list[Row], keys: list[str], split: str, metric: str) -> list[Figure]:
    """A figure for each key, with a line for each combination of the other keys."""
    title, found = heading(split.capitalize(), metric), []
    for key in keys:
        series: dict[str, list[tuple[Any, Estimate]]] = {}
        for row in rows:
            if key in row["values"]:
                others = _name({k: v for k, v in row["values"].items() if k != key})
                point = row["values"][key], Estimate.of(row[split][metric])
                series.setdefault(others, []).append(point)
        if any(it.mean is not None for points in series.values() for _, it in points):
            name = re.sub(r"[^\w.]", "-", f"{split}-by-{key}", flags=re.ASCII)[:100]
            svg = figures.against(series, key, title, _limits(metric))
            found.append(Figure(name, f"{title} by {key}", svg))
    return found


def _limits(metric: str) -> figures.Limits:
    """What a score can be. An interval over few folds may reach far beyond that."""
    if metric in CLASSIFICATION:
        return -0.02, 1.02
    return (0, math.inf) if metric in REGRESSION else figures.ANY


def _mean(curves: list[Series]) -> Series:
    """Over the rounds that every curve has, or a run that stops early would bend the mean."""
    each = [dict(points) for points in curves]
    shared = [number for number in each[0] if all(number in own for own in each)]
    return [(number, fmean(own[number] for own in each)) for number in shared]


def _name(values: Row) -> str:
    """Values in few words: a choice by itself, and anything else after the end of its key."""
    words = []
    for key, value in values.items():
        end = key.rpartition(".")[2]
        alone = end in ("name", "factory") and value is not None
        words.append(label(value) if alone else f"{key if end in _VAGUE else end} {label(value)}")
    return ", ".join(words)
