"""Predictions as CSV."""

import csv
import sys

from covey.errors import UnreadableError
from covey.inference.predictor import Predictor


def print_predictions(predictor: Predictor, files: list[str], windows: bool) -> bool:
    """Write the rows to standard output, and name each bad file. Return whether all were usable."""
    problem = predictor.network.problem
    columns = ["file", "prediction"]
    columns += ["confidence"] if problem.classes and not problem.target.shape else []
    columns += ["start", "end"] if windows else [] if predictor.experiment.signal else ["row"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    usable = True
    for file in files:
        try:
            predictions = predictor.file(file, windows)
        except UnreadableError as error:
            print(f"Error: {error}", file=sys.stderr)
            usable = False
            continue
        if fault := predictions[0].fault:
            print(f"Note: {file} is damaged: {fault}.", file=sys.stderr)
        writer.writerows([_cell(getattr(each, key)) for key in columns] for each in predictions)
    return usable


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return float(f"{value:.7g}") if isinstance(value, float) else value
