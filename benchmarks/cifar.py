"""Test accuracy of the `pi-cifar` recipe, with every class on each device and with two.

python benchmarks/cifar.py DIR/cifar10
"""

import argparse
from pathlib import Path

from image_runs import HEADER, add_options, row

CASES: dict[str, dict[str, object]] = {
    "iid": {},
    "2-classes": {"partition.kind": "classes", "partition.classes": 2},
}


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    add_options(parser, CASES)
    options = parser.parse_args()

    print(HEADER)
    for case in options.cases:
        print(row(case, "pi-cifar", options.data, CASES[case], options), flush=True)


if __name__ == "__main__":
    main()
