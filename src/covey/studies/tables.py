"""A sweep's summary as tables."""

from collections.abc import Sequence

from covey.runs.report.tables import Cell, Estimate, Table, heading, label
from covey.studies.summary import Row


def results(summary: Row) -> Table:
    """The headline: the test scores of what was chosen, for each value of the compared keys."""
    keys, metrics = summary["compared"], summary["metrics"]
    rows = [
        [
            *_values(result, keys),
            f"{sum(bool(it['run']) for it in result['choices'])} of {len(result['choices'])}",
            *(Estimate.of(result["test"][key]) for key in metrics),
        ]
        for result in summary["results"]
    ]
    return Table([*keys, "Scored", *_names("Test", metrics)], rows, len(keys))


def choices(summary: Row) -> Table:
    """What was chosen in each fold, and how it then did."""
    compared, chosen, metric = summary["compared"], summary["chosen"], summary["metric"]
    rows = [
        [
            *_values(result, compared),
            *_place(choice, summary),
            *_values(choice, chosen),
            choice["validation"].get(metric),
            *(choice["test"].get(key) for key in summary["metrics"]),
        ]
        for result in summary["results"]
        for choice in result["choices"]
    ]
    words = [*compared, *_places(summary), *chosen]
    scores = [*_names("Validation", [metric]), *_names("Test", summary["metrics"])]
    return Table([*words, *scores], rows, len(words))


def settings(summary: Row) -> Table:
    """Every setting's scores. Picking the best test score from here would flatter it."""
    keys, metric = summary["compared"] + summary["chosen"], summary["metric"]
    rows = [
        [
            *_values(setting, keys),
            f"{setting['finished']} of {setting['runs']}",
            setting["chosen"],
            Estimate.of(setting["validation"][metric]),
            *(Estimate.of(setting["test"][key]) for key in summary["metrics"]),
        ]
        for setting in summary["settings"]
    ]
    scores = [*_names("Validation", [metric]), *_names("Test", summary["metrics"])]
    return Table([*keys, "Finished", "Chosen", *scores], rows, len(keys))


def runs(summary: Row) -> Table:
    """Every run."""
    keys, metrics = summary["compared"] + summary["chosen"], summary["metrics"]
    costs = ("rounds", "bytes_up", "bytes_down", "seconds")
    rows = [
        [
            run["name"],
            *_values(run, keys),
            *_place(run, summary),
            run["status"],
            run["reason"],
            *(run[split].get(key) for split in ("validation", "test") for key in metrics),
            *(run[key] for key in costs),
        ]
        for run in summary["runs"]
    ]
    words = ["Run", *keys, *_places(summary), "Status", "Reason"]
    scores = [*_names("Validation", metrics), *_names("Test", metrics)]
    return Table([*words, *scores, *costs], rows, len(words))


def _values(row: Row, keys: Sequence[str]) -> list[Cell]:
    return [label(row["values"][key]) if key in row["values"] else None for key in keys]


def _places(summary: Row) -> list[str]:
    return ["Fold", "Seed"] if summary["folds"] else ["Seed"]


def _place(row: Row, summary: Row) -> list[Cell]:
    return [label(row[name.lower()]) for name in _places(summary)]


def _names(split: str, metrics: Sequence[str]) -> list[str]:
    return [heading(split, key) for key in metrics]
