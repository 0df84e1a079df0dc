"""Accuracy of the `wearable-activity` recipe on new people, and of personal models.

python benchmarks/wearables.py DIR/hapt                     # the nine official test people
python benchmarks/wearables.py DIR/hapt --study personal    # each person's later recording
python benchmarks/wearables.py DIR/hapt --study validation  # three folds of the other 21 people
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import covey

RECIPE = "wearable-activity"
OFFICIAL = covey.load(RECIPE).split.holdout["person"]


def summary(options: argparse.Namespace, overrides: dict[str, Any]) -> dict[str, Any]:
    """One run of the recipe."""
    overrides = overrides | {"fleet.workers": options.workers}
    with tempfile.TemporaryDirectory() as out:
        return covey.run(RECIPE, data=options.data, set=overrides, out=out).summary


def held_out(options: argparse.Namespace, seed: int) -> dict[str, float]:
    """The recipe as it is."""
    found = summary(options, {"seed": seed})
    worst = min(own["accuracy"] for own in found["scores"]["test"]["per_client"].values())
    return {key: found["metrics"][key] for key in ("accuracy", "macro_f1")} | {"worst": worst}


def validation(options: argparse.Namespace, seed: int) -> dict[str, float]:
    """The folds on which to choose settings. The official test people are not read."""
    people = [str(it) for it in range(1, 31) if str(it) not in OFFICIAL]
    common = {"seed": seed, "data.only": {"person": people}}
    runs = (
        summary(options, common | {"split.holdout": {"person": people[n::3]}}) for n in range(3)
    )
    return {f"fold {n + 1}": found["metrics"]["accuracy"] for n, found in enumerate(runs)}


def personal(options: argparse.Namespace, seed: int) -> dict[str, float]:
    """Over everyone, and over the nine people on whom no setting was chosen."""
    overrides = {"split.holdout": {"session": "last"}, "personalisation.method": options.method}
    found = summary(options, {"seed": seed} | overrides)["personalisation"]
    nine = [found["per_client"][name] for name in OFFICIAL]
    counts = [own["count"] for own in nine]
    return found["pooled"] | {
        f"{way}, the nine": np.average([own[way] for own in nine], weights=counts)
        for way in found["pooled"]
    }


def main() -> None:
    """Print a Markdown table."""
    studies = {"held-out": held_out, "validation": validation, "personal": personal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--study", choices=studies, default="held-out")
    parser.add_argument("--method", choices=["fine-tune", "head", "batchnorm"], default="fine-tune")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    rows = []
    for seed in options.seeds:
        began = time.perf_counter()
        scores = studies[options.study](options, seed)
        if not rows:
            print(f"| Seed | {' | '.join(scores)} | Seconds |\n{'|---' * (len(scores) + 2)}|")
        rows.append(list(scores.values()))
        cells = " | ".join(f"{it:.4f}" for it in rows[-1])
        print(f"| {seed} | {cells} | {time.perf_counter() - began:.0f} |", flush=True)
    print("| Mean | " + " | ".join(f"{it:.4f}" for it in np.mean(rows, 0)) + " | |")


if __name__ == "__main__":
    main()
