"""Write a sweep's summary, tables, figures and report, from its folder alone."""

import json
from pathlib import Path

import tomli_w

from covey.experiment.loading import load
from covey.runs import wording as words
from covey.runs.report.charts import inline
from covey.runs.report.page import MOST_ROWS, without_folders
from covey.runs.report.tables import Estimate, Table, heading
from covey.runs.report.templates import render
from covey.studies import figures, tables, wording
from covey.studies.folder import SweepFolder
from covey.studies.summary import DIVERGED, FAILED, Row, summarise

_NOT_FOR_CHOOSING = (
    "These test scores are for comparison, not for choosing: the best of them is optimistic."
)


def write_report(folder: SweepFolder) -> Path:
    """Write them all, for a sweep that has ended or not."""
    plan = folder.plan()
    summary, trials = summarise(folder, plan), plan.trials()
    runs = {trial.name: folder.run(trial) for trial in trials}
    made = _write_tables(folder, summary)
    drawn = {
        "results": figures.of_results(summary),
        "settings": figures.of_settings(summary),
        "curves": figures.of_learning(summary, runs),
    }
    for earlier in folder.path.glob("figures/*-by-*.svg"):  # a key may have changed its role
        earlier.unlink(missing_ok=True)
    for figure in (figure for group in drawn.values() for figure in group):
        folder.write(f"figures/{figure.name}.svg", figure.svg)

    first = runs[trials[0].name]
    experiment = first.experiment() if first.started else load(plan.settings[0].experiment)
    bad = [run for run in summary["runs"] if run["status"] in (DIVERGED, FAILED)]
    columns = ("name", "status", "reason")
    page = render(
        "sweep.html",
        name=folder.path.resolve().name,
        subtitle=_subtitle(summary),
        summary=summary,
        cautions=wording.cautions(summary),
        method=wording.method(summary),
        not_for_choosing=_NOT_FOR_CHOOSING,
        tiles=_tiles(summary),
        tables=made,
        troubles=Table(["Run", "Status", "Why"], [[run[k] for k in columns] for run in bad], 3),
        charts={key: [(it.title, inline(it.svg)) for it in group] for key, group in drawn.items()},
        split=first.started and first.facts().split,
        settings=tomli_w.dumps(without_folders(experiment)),
        most_rows=MOST_ROWS,
    )
    folder.write("report.html", page)
    folder.write("summary.json", json.dumps(summary, indent=1) + "\n")
    return folder.path / "report.html"


def _write_tables(folder: SweepFolder, summary: Row) -> dict[str, Table]:
    made = {
        "results": tables.results(summary),
        "settings": tables.settings(summary),
        "choices": tables.choices(summary),
        "runs": tables.runs(summary),
    }
    for name, table in made.items():
        folder.write(f"tables/{name}.csv", table.csv())
    captions = {
        "results": wording.method(summary),
        "settings": f"{_NOT_FOR_CHOOSING} {summary['intervals']}",
        "choices": "The setting of each fold and seed, and its scores.",
    }
    for name, caption in captions.items():
        whole = " ".join([caption, *wording.cautions(summary)])
        folder.write(f"tables/{name}.tex", made[name].latex(whole))
    return made


def _tiles(summary: Row) -> list[tuple[str, Estimate]]:
    """With nothing compared there is one result, which heads the page."""
    if summary["compared"]:
        return []
    scores = summary["results"][0]["test"].items()
    return [(heading("Test", key), Estimate.of(it)) for key, it in scores if it and key != "loss"]


def _subtitle(summary: Row) -> str:
    runs = summary["runs"]
    counts = {key: len(summary[key.lower()]) for key in ("Settings", "Folds", "Seeds", "Runs")}
    seconds, up, down = (
        sum(run[key] or 0 for run in runs) for key in ("seconds", "bytes_up", "bytes_down")
    )
    parts = [f"{key}: {count:,}" for key, count in counts.items() if count]
    parts += [f"Time in rounds: {words.duration(seconds)}", f"Traffic: {words.size(up + down)}"]
    return " · ".join(parts)
