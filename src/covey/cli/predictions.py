"""Predictions, and the tally of a replay, as CSV."""

import csv
import sys
from itertools import chain, islice
from statistics import median

from covey.cli.faults import warn
from covey.errors import UnreadableError, printable
from covey.inference.files import has_rows, predict_files
from covey.inference.live.alarms import Alarms
from covey.inference.predictor import Predictor
from covey.runs.report.tables import inert


def print_predictions(predictor: Predictor, files: list[str], windows: bool) -> bool:
    """Write the rows to standard output, and name each bad file. Return whether all were usable."""
    results = predict_files(predictor, files, windows)
    first = list(islice(results, 1))  # a refused option should leave no header behind
    columns = _columns(predictor, files, windows)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    usable = True
    for found in chain(first, results):
        if isinstance(found, UnreadableError):
            warn(f"Error: {found}")
            usable = False
            continue
        if fault := found[0].fault:
            lead = " is damaged" if predictor.experiment.signal else ""
            warn(f"Note: {found[0].file}{lead}: {fault}.")
        writer.writerows([_cell(getattr(each, key)) for key in columns] for each in found)
    return usable


def print_alarms(tallies: dict[str, Alarms]) -> None:
    """A row for each label."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    counts = ["count", "hours", "found", "repeats", "false_alarms", "per_hour"]
    writer.writerow(["label", *counts, "median_delay", "longest_delay"])
    for label, tally in tallies.items():
        delays = [of(tally.delays) if tally.delays else None for of in (median, max)]
        figures = [*(getattr(tally, key) for key in counts), *delays]
        writer.writerow([_cell(label), *(it and round(it, 3) for it in figures)])


def _columns(predictor: Predictor, files: list[str], windows: bool) -> list[str]:
    if predictor.experiment.forecast:
        return ["file", "meter", "time", "prediction", "low", "high"]
    problem = predictor.problem
    columns = ["file", "prediction"]
    columns += ["confidence"] if problem.classes and not problem.target.shape else []
    columns += ["row"] if any(has_rows(predictor.experiment, name) for name in files) else []
    return columns + ["start", "end"] * windows


def _cell(value: object) -> object:
    if isinstance(value, str):
        return inert(printable(value))
    return float(f"{value:.7g}") if isinstance(value, float) else value
