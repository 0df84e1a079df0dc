"""One row of the table that `cifar.py` and `medical.py` print."""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import mean

import covey
from covey.experiment.overrides import parse_override

HEADER = "| Case | Test accuracy | Each seed | Longest run (s) |\n|---|---|---|---|"


def add_options(parser: argparse.ArgumentParser, cases: Mapping[str, object]) -> None:
    """Which cases to run, and how."""
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", type=parse_override, action="append", default=[])


def row(
    title: str, recipe: str, data: Path, case: dict[str, object], options: argparse.Namespace
) -> str:
    """Run a case for each seed. The time includes reading the images and writing the report."""
    scores, seconds = [], []
    for seed in options.seeds:
        began, settings = time.perf_counter(), case | dict(options.set) | {"seed": seed}
        with tempfile.TemporaryDirectory() as out:
            scores.append(covey.run(recipe, data=data, set=settings, out=out).metrics["accuracy"])
        seconds.append(time.perf_counter() - began)
    each = ", ".join(f"{score:.3f}" for score in scores)
    return f"| {title} | {mean(scores):.3f} | {each} | {max(seconds):.0f} |"
