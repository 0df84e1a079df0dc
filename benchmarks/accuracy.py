"""Accuracy of the `csi-activity` recipe: by recording, and with each person or room held out.

python benchmarks/accuracy.py DIR/csi-activity
"""

import argparse
import logging
import tempfile
from pathlib import Path
from statistics import mean

import covey


def accuracy(experiment: str, data: Path, seed: int, holdout: dict[str, str]) -> float:
    """The test accuracy of one run."""
    overrides = {"seed": seed} | ({"split.holdout": holdout} if holdout else {})
    with tempfile.TemporaryDirectory() as out:
        return covey.run(experiment, data=data, set=overrides, out=out).metrics["accuracy"]


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--experiment", default="csi-activity")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    clients = [name.split("/") for name in covey.inspect("csi-activity", data=options.data).clients]
    rooms, people = (sorted(set(values)) for values in zip(*clients, strict=True))
    splits = {
        "By recording": [{}],
        "Each person held out": [{"person": person} for person in people],
        "Each room held out": [{"room": room} for room in rooms],
    }
    print("| Split | Mean | Each seed | Each fold |\n|---|---|---|---|")
    for title, folds in splits.items():
        table = [
            [accuracy(options.experiment, options.data, seed, fold) for fold in folds]
            for seed in options.seeds
        ]
        by_seed = ", ".join(f"{mean(row):.3f}" for row in table)
        by_fold = ", ".join(
            f"{value} {mean(column):.3f}"
            for fold, column in zip(folds, zip(*table, strict=True), strict=True)
            for value in fold.values()
        )
        print(f"| {title} | {mean(map(mean, table)):.3f} | {by_seed} | {by_fold} |", flush=True)


if __name__ == "__main__":
    main()
