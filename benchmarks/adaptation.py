"""Adapt the `csi-activity` recipe to each room in turn, on a tenth of that room's recordings.

python benchmarks/adaptation.py DIR/csi-activity
"""

import argparse
import logging
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

import covey

COLUMNS = ("New room, before", "After", "From scratch", "Old room, before", "After")


def accuracies(options: argparse.Namespace, seed: int, room: str) -> list[float]:
    """The `COLUMNS` of one adaptation."""
    machine: dict[str, Any] = {"fleet.workers": options.workers} if options.workers else {}
    held = machine | {"seed": seed, "split.holdout.room": room}
    with tempfile.TemporaryDirectory() as out:
        run = covey.run("csi-activity", data=options.data, set=held, out=f"{out}/old")
        adapted = covey.adapt(run, fraction=options.fraction, set=machine, out=f"{out}/new")
    figures = adapted.summary["adaptation"]
    new, old, scratch = figures["new_data"], figures["old_data"], figures["cost"]["scratch"]
    found = new["before"], new["after"], scratch["metrics"], old["before"], old["after"]
    return [scores["accuracy"] for scores in found]


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fraction", type=float, default=0.1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    def show(title: str, row: list[float]) -> None:
        print(f"| {title} | {' | '.join(f'{value:.3f}' for value in row)} |", flush=True)

    print(f"| New room, seed | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    rows = []
    for room in covey.inspect("csi-activity", data=options.data).findings.fields["room"]:
        for seed in options.seeds:
            rows.append(accuracies(options, seed, room))
            show(f"{room}, {seed}", rows[-1])
    show("Mean", [mean(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
