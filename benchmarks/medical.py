"""Test accuracy of the `medical-images` recipe: federated, centralised, and with 20 hospitals.

python benchmarks/medical.py DIR [--sets covid_radiography] [--cases federated centralised]
"""

import argparse
from pathlib import Path

from image_runs import HEADER, add_options, row

SETS = ("brain_tumor_mri", "chest_xray_pneumonia", "covid_radiography", "alzheimer_mri")
CASES: dict[str, dict[str, object]] = {
    "federated": {},
    "centralised": {"partition.clients": 1},
    **{
        f"{name}-20": {"partition.clients": 20, "strategy.name": name}
        for name in ("fedavg", "fedadam", "fedadagrad")
    },
}


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=SETS)
    add_options(parser, CASES)
    options = parser.parse_args()

    print(HEADER)
    for case in options.cases:
        for name in options.sets:
            data = options.data / name
            print(row(f"{name}, {case}", "medical-images", data, CASES[case], options), flush=True)


if __name__ == "__main__":
    main()
