"""The parts of the page that are only read. Templates escape every value."""

import time
from dataclasses import asdict
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from covey.api.previewing import Preview
from covey.inference.prediction import Prediction
from covey.runs import wording
from covey.runs.folder import RunFolder
from covey.runs.report import charts
from covey.runs.report.curves import curve, curve_keys
from covey.runs.report.tables import Table, one_line
from covey.statistics.holdings import SPLITS, class_counts
from covey.studio.runs import Run, State
from covey.studio.thumbnails import thumbnail

MOST_ROWS = 50
_MOST_CLASSES = 12
_COLUMNS = (
    "file",
    "meter",
    "time",
    "row",
    "start",
    "end",
    "prediction",
    "confidence",
    "low",
    "high",
)


def render(macro: str, *values: Any, **named: Any) -> str:
    """Call one macro of `views.html`."""
    html = str(getattr(_macros(), macro)(*values, **named))
    return html.encode(errors="replace").decode()  # a file's name need not be Unicode


@cache
def _macros() -> Any:
    loader = PackageLoader("covey.studio", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.globals |= {"wording": wording, "most_rows": MOST_ROWS}
    environment.filters["count"] = "{:,}".format
    return environment.get_template("views.html").module


def preview(found: Preview) -> str:
    """Samples, who holds what, and the files that were not used."""
    seen = found.inspection
    classes = seen.classes if seen.classes and len(seen.classes) <= _MOST_CLASSES else []
    holders = [
        (name, held.samples, classes and class_counts([held], classes, "train"))
        for name, held in seen.clients.items()
    ]
    return render(
        "preview",
        seen,
        examples=[(it, thumbnail(it.x)) for it in found.examples],
        classes=classes,
        holders=holders,
        totals={split: sum(own.get(split, 0) for _, own, _ in holders) for split in SPLITS},
    )


def progress(run: Run, state: State) -> str:
    """How far a run is, its learning curves, and at the end its scores."""
    error = run.job.error() if state == State.FAILED else None
    if not run.folder.started:
        return render("unstarted", state, error)
    experiment, facts = run.folder.experiment(), run.folder.facts()
    records, summary = run.folder.records(), run.folder.summary()
    logs = {"Federated": records, "Centralised": central(run).records()}
    drawn = [
        (title, charts.lines(series))
        for title, keys in curve_keys(["accuracy" if facts.problem.classes else "mae"]).items()
        if (series := {name: it for name, log in logs.items() if (it := curve(log, keys))})
    ]
    return render(
        "progress",
        state,
        error,
        experiment=experiment,
        facts=facts,
        records=records,
        summary=summary,
        charts=drawn,
        hidden=["loss", *wording.misleading(summary, "test")],
        served=run.served,
    )


def central(run: Run) -> RunFolder:
    """The centralised run that a run is compared with. It may not exist."""
    return RunFolder(run.path / "baselines" / "centralised")


def devices(run: Run, state: State) -> str:
    """A served run's devices."""
    return render("devices", run.devices(), time.time(), live=state == State.SERVING)


def predictions(found: list[Prediction]) -> Table:
    """A column for each thing that the model said."""
    rows = [asdict(it) for it in found]
    keys = [key for key in _COLUMNS if any(it[key] is not None for it in rows)]
    cells = [
        [one_line(str(v)) if isinstance(v, list | str) else v for v in map(row.get, keys)]
        for row in rows
    ]
    return Table(keys, cells, 1)
