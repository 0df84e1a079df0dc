"""Bytes and test accuracy with each compression preset, on the `csi-activity` data.

python benchmarks/compression.py DIR/csi-activity [--experiment FILE.toml]
"""

import argparse
import logging
import tempfile
from pathlib import Path
from statistics import mean

import covey


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--experiment", default="csi-activity")
    parser.add_argument("--presets", nargs="+", default=["none", "int8", "max"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    print("| Preset | MB up and down | Times fewer | Accuracy | Each seed |\n|---|---|---|---|---|")
    first = 0.0
    for preset in options.presets:
        sent, scores = [], []
        for seed in options.seeds:
            settings = {"seed": seed, "compression.preset": preset}
            with tempfile.TemporaryDirectory() as out:
                result = covey.run(options.experiment, data=options.data, set=settings, out=out)
            sent.append((result.summary["bytes_up"] + result.summary["bytes_down"]) / 1e6)
            scores.append(result.metrics["accuracy"])
        first, each = first or mean(sent), ", ".join(f"{score:.3f}" for score in scores)
        row = f"{mean(sent):.1f} | {first / mean(sent):.1f} | {mean(scores):.3f} | {each}"
        print(f"| {preset} | {row} |", flush=True)


if __name__ == "__main__":
    main()
