"""Gather what the report shows, and render it."""

from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from jinja2 import UndefinedError

from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.files import MALFORMED
from covey.runs import wording
from covey.runs.folder import Facts, RunFolder
from covey.runs.report import (
    clinical,
    detection,
    forecast,
    handover,
    participation,
    personal,
    safeguards,
    spikes,
)
from covey.runs.report.charts import lines
from covey.runs.report.curves import curve
from covey.runs.report.templates import render
from covey.statistics.clinical import wilson
from covey.statistics.holdings import SPLITS, class_counts
from covey.statistics.scores import per_class

MOST_ROWS = 60
MOST_COLUMNS = 40


def write_report(folder: RunFolder) -> Path:
    """Write `report.html`, for a run that has ended or not."""
    folder.write("report.html", page_of(folder))
    return folder.path / "report.html"


def page_of(folder: RunFolder) -> str:
    """The report's text."""
    try:
        return _page(folder)
    except (*MALFORMED, UndefinedError) as error:
        raise CoveyError(
            f"No report can be made of {folder.path} ({error!r:.200}). If its files were edited "
            "or damaged, restore them from a copy."
        ) from error


def _page(folder: RunFolder) -> str:
    facts, experiment = folder.facts(), folder.experiment()
    records, summary = folder.records(), folder.summary()
    scores = summary["scores"] if summary else {}
    split = next((name for name in reversed(SPLITS) if name in scores), None)
    return render(
        "report.html",
        name=folder.path.resolve().name,
        experiment=experiment,
        settings=tomli_w.dumps(without_folders(experiment)),
        facts=facts,
        summary=summary,
        records=records,
        split=split,
        scored=scores.get(split),
        unit=wording.unit(experiment),
        interval=_interval(scores.get(split), experiment),
        classes=_classes(scores.get(split), facts),
        curves=_curves(records, facts),
        holders=[] if experiment.privacy else _holders(facts),
        times=records
        and lines({"": [(r["round"], r["seconds"]) for r in records]}, from_zero=True),
        rejected=[(r["round"], *item) for r in records for item in r.get("rejected", {}).items()],
        hidden=wording.misleading(summary, split),
        stand_in=wording.stand_in(experiment),
        forecast=forecast.sections(experiment, summary, split),
        detection=detection.section(experiment, summary, facts.problem.positive),
        safeguards=safeguards.sections(folder),
        findings=[part.section(folder) for part in (clinical, handover, personal, spikes)],
        participation=participation.section(folder),
        served=folder.served,
        most_rows=MOST_ROWS,
        most_columns=MOST_COLUMNS,
    )


def without_folders(experiment: Experiment) -> dict[str, Any]:
    """The settings without the user's folder names, since a report is passed around."""
    table = experiment.table()
    for section in table.values():
        for key in ("path", "weights", "factory", "reader", "onnx", "hub"):
            if isinstance(section, dict) and key in section:
                published = key == "hub" and not Path(section[key]).is_absolute()
                section[key] = section[key] if published else Path(section[key]).name
    return table


def _interval(scored: dict[str, Any] | None, experiment: Experiment) -> tuple[float, float] | None:
    if not scored or "confusion" not in scored or not wording.independent(experiment):
        return None
    return wilson(scored["pooled"]["accuracy"], scored["count"])


def _classes(scored: dict[str, Any] | None, facts: Facts) -> list[dict[str, Any]]:
    if not scored or "confusion" not in scored:
        return []
    counts = np.array(scored["confusion"])
    each = per_class(counts)
    return [
        {"name": name, "counts": counts[row].tolist(), "total": int(counts[row].sum())}
        | {key: float(values[row]) for key, values in each.items()}
        for row, name in enumerate(facts.problem.classes or ())
    ]


def _curves(records: list[dict[str, Any]], facts: Facts) -> list[tuple[str, str]]:
    keys = ("accuracy", "macro_f1") if facts.problem.classes else ("mae", "rmse")
    charts = {
        "Loss": {
            "Training, on the clients": curve(records, ("train_loss",)),
            "Validation": curve(records, ("validation", "loss")),
        },
        "Validation scores": {
            wording.metric(key): curve(records, ("validation", key)) for key in keys
        },
    }
    drawn = {title: {k: v for k, v in series.items() if v} for title, series in charts.items()}
    return [
        (title if len(series) > 1 else f"{title}: {next(iter(series)).lower()}", lines(series))
        for title, series in drawn.items()
        if series
    ]


def _holders(facts: Facts) -> list[dict[str, Any]]:
    classes = facts.problem.classes or []
    shown = classes if len(classes) <= MOST_COLUMNS else []
    return [
        {"name": name, "held": held, "counts": shown and class_counts([held], shown, "train")}
        for name, held in list(facts.holdings.items())[:MOST_ROWS]
    ]
