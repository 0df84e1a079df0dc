"""Recall and precision of the `csi-falls` recipe, with each person held out in turn.

python benchmarks/falls.py DIR/csi-activity
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np

import covey


def counts(options: argparse.Namespace, seed: int, value: str) -> tuple[int, int, int, int]:
    """One run's falls found and missed, its false alarms, and its other test recordings."""
    overrides = {"seed": seed, "split.holdout": {options.field: value}, "fleet.workers": 1}
    with tempfile.TemporaryDirectory() as out:
        result = covey.run(options.experiment, data=options.data, set=overrides, out=out)
    table, fall = result.summary["scores"]["test"]["confusion"], result.facts.problem.positive
    return table[fall][fall], table[fall][1 - fall], table[1 - fall][fall], sum(table[1 - fall])


def row(title: str, runs: np.ndarray) -> str:
    """Means over some runs."""
    found, missed, false, others = runs.reshape(-1, 4).T
    shares = found / (found + missed), found / np.maximum(found + false, 1), false / others
    return f"| {title} | " + " | ".join(f"{share.mean():.3f}" for share in shares) + " |"


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--experiment", default="csi-falls")
    parser.add_argument("--field", choices=["room", "person"], default="person")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    clients = covey.inspect("csi-falls", data=options.data).clients
    values = sorted({name.split("/")[options.field == "person"] for name in clients})
    runs = np.array([[counts(options, seed, it) for it in values] for seed in options.seeds])
    print("| Held out | Recall | Precision | False alarms a recording |\n|---|---|---|---|")
    for place, value in enumerate(values):
        print(row(value, runs[:, place]))
    for seed, own in zip(options.seeds, runs, strict=True):
        print(row(f"Mean, seed {seed}", own))
    print(row("Mean", runs))
    print(row("From the summed counts", runs.sum((0, 1))))


if __name__ == "__main__":
    main()
