"""A round on a Ray cluster that Covey starts, beside the local fleet on the same cores.

benchmarks/loopback.sh python benchmarks/ray_rounds.py [WORKLOAD...]
"""

import argparse
import os
from statistics import median
from tempfile import TemporaryDirectory

from workloads import LEARNING_RATE, MOMENTUM, WORKLOADS

import covey

ROUNDS = {"mlp": 60, "wifi": 16, "picnn": 12}


def milliseconds(name: str, kind: str) -> float:
    """Of the median round after the first."""
    it = WORKLOADS[name]
    settings = {"rounds": ROUNDS.get(name, 6), "device": "cpu", "fleet": {"kind": kind}}
    settings["training"] = {"epochs": it.epochs, "batch_size": it.batch_size}
    settings["training"] |= {"lr": LEARNING_RATE, "momentum": MOMENTUM}
    data = list(map(it.data, range(len(it.sizes))))
    with TemporaryDirectory() as out:
        records = covey.run(settings, data=data, model=it.model(), out=out).rounds
    return 1000 * median(record["seconds"] for record in records[1:])


def main(names: list[str]) -> None:
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit("Start this through benchmarks/loopback.sh.")

    local = [milliseconds(name, "local") for name in names]  # before Ray has any process
    print("| Workload | Local, ms | Ray, ms | Allowed, ms |\n|---|---|---|---|")
    for name, here in zip(names, local, strict=True):
        there = milliseconds(name, "ray")
        print(f"| {name} | {here:.0f} | {there:.0f} | {1.2 * here + 20:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(ROUNDS))
    main(parser.parse_args().workloads)
