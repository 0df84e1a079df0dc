"""Test MAPE of the `load-forecast` recipe: clean, under attack, with half the clients, in private.

python benchmarks/load.py DIR/isone
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import covey

CASES: dict[str, dict[str, object]] = {
    "No attack": {},
    "4 of 10 flip signs": {"attack.kind": "sign-flip", "attack.fraction": 0.4},
    "The same, under FedAvg": {"attack.fraction": 0.4, "strategy.name": "fedavg"},
    "One client scales its update 1,000-fold": {"attack.kind": "scale", "attack.fraction": 0.1},
    "Half the clients each round": {"strategy.fraction": 0.5},
    "Record-level privacy, ε = 1": {"privacy.unit": "record", "privacy.epsilon": 1},
}


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()

    print(
        "| Case | MAPE (%) | Each seed | Times the clean | Longest run (s) |\n|---|---|---|---|---|"
    )
    clean = 0.0
    for title, overrides in CASES.items():
        scores, seconds = [], []
        for seed in options.seeds:
            began, settings = time.perf_counter(), overrides | {"seed": seed}
            with tempfile.TemporaryDirectory() as out:
                result = covey.run("load-forecast", data=options.data, set=settings, out=out)
            scores.append(result.metrics["mape"])
            seconds.append(time.perf_counter() - began)
        clean, each = clean or mean(scores), ", ".join(f"{score:.2f}" for score in scores)
        ratio = mean(scores) / clean
        print(f"| {title} | {mean(scores):.2f} | {each} | {ratio:.2f} | {max(seconds):.0f} |")


if __name__ == "__main__":
    main()
