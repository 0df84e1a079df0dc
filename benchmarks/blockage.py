"""Accuracy of the `blockage` recipe with each scenario held out in turn, and under a noisy client.

python benchmarks/blockage.py DIR/deepsense_blockage
"""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import covey
from covey.experiment.overrides import parse_override

SCENARIOS = [str(number) for number in range(17, 23)]


def counts(options: argparse.Namespace, seed: int, fold: int, changes: dict[str, Any]) -> list[int]:
    """One run's decisions, and its missed and needless handovers."""
    settings = {"seed": seed, "split.holdout.scenario": SCENARIOS[fold], "fleet.workers": 1}
    settings |= changes | dict(map(parse_override, options.set))
    if "attack.kind" in changes:  # each scenario takes its turn as the noisy one
        settings["attack.clients"] = SCENARIOS[(fold + 1 + seed % 5) % len(SCENARIOS)]
    with tempfile.TemporaryDirectory() as out:
        result = covey.run(options.experiment, data=options.data, set=settings, out=out)
        failures = covey.handover(result).failures["test"]
    return [failures.decisions, failures.missed, failures.needless]


def row(options: argparse.Namespace, title: str, changes: dict[str, Any]) -> str:
    """Means over the seeds."""
    folds = range(len(SCENARIOS))
    runs = np.array(
        [[counts(options, seed, it, changes) for it in folds] for seed in options.seeds]
    )
    decisions, missed, needless = runs.transpose(2, 0, 1)
    right = decisions - missed - needless
    each = (right / decisions).mean(0)
    pooled = [it.sum() / decisions.sum() for it in (right, missed, needless)]
    cells = [f"{it:.3f}" for it in (*pooled, each.mean(), *each)]
    seeds = ", ".join(f"{it:.3f}" for it in right.sum(1) / decisions.sum(1))
    return f"| {title} | {' | '.join(cells)} | {seeds} |"


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--experiment", default="blockage")
    parser.add_argument("--horizons", type=int, nargs="*", default=[1, 5, 10])
    parser.add_argument("--noisy", nargs="*", default=["sd-fedavg"], metavar="STRATEGY")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    titles = ["", "Pooled", "Missed", "Needless", "Mean of six", *SCENARIOS, "Pooled, by seed"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for horizon in options.horizons:
        print(row(options, f"Horizon {horizon}", {"data.only.horizon": horizon}), flush=True)
    for strategy in options.noisy:
        attack = {"attack.kind": "noise", "attack.strength": 10, "strategy.name": strategy}
        print(row(options, f"Horizon 5, one noisy client, {strategy}", attack), flush=True)


if __name__ == "__main__":
    main()
