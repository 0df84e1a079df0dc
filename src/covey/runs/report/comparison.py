"""One page that sets any runs side by side."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.experiment.schema import Experiment
from covey.runs import wording
from covey.runs.folder import Facts, RunFolder
from covey.runs.report import figures
from covey.runs.report.charts import inline
from covey.runs.report.curves import curve, curve_keys
from covey.runs.report.page import MOST_ROWS, without_folders
from covey.runs.report.tables import Table, label
from covey.runs.report.templates import render
from covey.runs.resuming import dotted
from covey.statistics.holdings import class_counts


@dataclass(frozen=True)
class _Run:
    name: str
    experiment: Experiment
    facts: Facts
    records: list[dict[str, Any]]
    summary: dict[str, Any]

    @property
    def test(self) -> dict[str, Any]:
        return self.summary.get("scores", {}).get("test", {})


def comparison(folders: list[RunFolder]) -> str:
    """The page."""
    facts = [folder.facts() for folder in folders]
    runs = [
        _Run(name, folder.experiment(), known, folder.records(), folder.summary() or {})
        for name, folder, known in zip(_names(folders), folders, facts, strict=True)
    ]
    firsts = ("accuracy" if run.facts.problem.classes else "mae" for run in runs)
    charts = [
        (title, inline(figures.curves(series, title)))
        for title, keys in curve_keys(list(dict.fromkeys(firsts))).items()
        if (series := {run.name: it for run in runs if (it := curve(run.records, keys))})
    ]
    splits: dict[str, list[str]] = {}
    for run in runs:
        splits.setdefault(run.facts.split, []).append(run.name)
    return render(
        "comparison.html",
        count=len(runs),
        cautions=_cautions(runs),
        scores=_scores(runs),
        differences=_differences(runs),
        costs=_costs(runs),
        charts=charts,
        splits=splits,
        most_rows=max(MOST_ROWS, len(runs)),
    )


def _names(folders: list[RunFolder]) -> list[str]:
    """The shortest ends of the paths that tell the runs apart, since a report is passed around."""
    paths = [Path(os.path.abspath(folder.path)).parts for folder in folders]  # noqa: PTH100
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]


def _cautions(runs: list[_Run]) -> list[str]:
    found = []
    tested = [run for run in runs if run.test]
    data = {repr({k: held.digest for k, held in run.facts.holdings.items()}) for run in tested}
    if len({_test_counts(run) for run in tested}) > 1:
        found.append("These runs were tested on different data, so their scores do not compare.")
    elif len(data) > 1:
        # A run keeps one fingerprint for all of a client's splits, so this cannot be told apart.
        found.append(
            "These runs' data or splits differ, so they may have been tested on different data."
        )
    for run in runs:
        if not run.summary:
            found.append(f"{run.name} has not ended, so it has no final scores yet.")
        elif run.summary["status"] == "diverged":
            found.append(f"{run.name} diverged. {run.summary['reason']}")
        elif not run.test:
            found.append(f"{run.name} has no test data.")
        elif run.summary["optimistic"]:
            found.append(f"The scores of {run.name} are optimistic: its test split is random.")
    notes = [it for run in runs for it in (run.experiment.note, wording.stand_in(run.experiment))]
    return found + [note for note in dict.fromkeys(notes) if note]


def _test_counts(run: _Run) -> str:
    classes = run.facts.problem.classes or []
    counts = class_counts(run.facts.holdings.values(), classes, "test")
    return repr((run.test["count"], run.experiment.split.holdout, classes, counts))


def _scores(runs: list[_Run]) -> Table:
    hidden = {key for run in runs for key in wording.misleading(run.summary, "test")}
    every = dict.fromkeys(key for run in runs for key in run.test.get("pooled", ()))
    metrics = [key for key in every if key not in hidden]
    rows = [
        [
            run.name,
            run.summary.get("model"),
            f"{run.test['count']:,} {wording.unit(run.experiment)}" if run.test else None,
            *(run.test.get("pooled", {}).get(key) for key in metrics),
        ]
        for run in runs
    ]
    return Table(["Run", "Model", "Tested on", *map(wording.metric, metrics)], rows, 3)


def _differences(runs: list[_Run]) -> Table:
    tables = [dict(dotted(without_folders(run.experiment))) for run in runs]
    for table, run in zip(tables, runs, strict=True):
        table |= {f"Fingerprint of the {key}": it[-8:] for key, it in run.facts.code.items()}
    rows = [
        [key, *(label(table[key]) if key in table else None for table in tables)]
        for key in dict.fromkeys(key for table in tables for key in table)
    ]
    header = ["Setting", *(run.name for run in runs)]
    return Table(header, [row for row in rows if len(set(row[1:])) > 1], len(header))


def _costs(runs: list[_Run]) -> Table:
    private = any(run.summary.get("privacy") for run in runs)
    rows = []
    for run in runs:
        up, down, seconds = (
            sum(record[key] for record in run.records)
            for key in ("bytes_up", "bytes_down", "seconds")
        )
        row = [run.name, len(run.records), *map(wording.size, (up, down))]
        row += [wording.duration(seconds), run.experiment.fleet.workers]
        spent = run.summary.get("privacy")
        budget = spent and "ε = {epsilon:.3g}, δ = {delta:.3g}, each {unit}".format_map(spent)
        rows.append([*row, budget] if private else row)
    header = ["Run", "Rounds", "Sent up", "Sent down", "Time", "Cores"]
    return Table([*header, "Privacy spent"] if private else header, rows, 1)
