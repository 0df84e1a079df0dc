"""Run one contender on one workload: ``python -m contenders CONTENDER WORKLOAD ROUNDS REPORT``."""

import json
import platform
import sys
from importlib import import_module, metadata
from pathlib import Path

import torch
from workloads import WORKLOADS, Workload

from . import Outcome

PACKAGES = {"covey": ["covey"], "flower": ["flwr", "ray"], "pfl": ["pfl"]}


def check(outcome: Outcome, workload: Workload, rounds: int) -> None:
    """Refuse a time that was won by skipping work."""
    if len(outcome.seconds) != rounds:
        raise RuntimeError(f"ran {len(outcome.seconds)} of {rounds} rounds")
    for name, initial in workload.model().named_parameters():
        if not outcome.weights[name].isfinite().all():
            raise RuntimeError(f"{name} diverged")
        # Averaging untouched copies still rounds, so equality would be too weak a test.
        # A bias before a BatchNorm has no gradient, so only weights must move.
        if initial.ndim > 1 and torch.allclose(outcome.weights[name], initial, rtol=1e-6, atol=0):
            raise RuntimeError(f"{name} was not trained")


def main(contender: str, name: str, rounds: str, report: str) -> None:
    workload = WORKLOADS[name]
    outcome = import_module(f"contenders.{contender}").run(workload, int(rounds))
    check(outcome, workload, int(rounds))
    packages = [*PACKAGES.get(contender, []), "torch"]
    versions = [f"{package} {metadata.version(package)}" for package in packages]
    versions.append(f"Python {platform.python_version()}")
    Path(report).write_text(json.dumps({"seconds": outcome.seconds, "versions": versions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
