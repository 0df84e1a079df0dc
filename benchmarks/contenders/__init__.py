"""The simulators that the speed benchmark compares, one to a module.

Each module has ``run(workload, rounds) -> Outcome`` and does the same arithmetic: FedAvg over all
clients, weighted by sample count, with cross-entropy on shuffled float32 batches, SGD whose
momentum starts from zero each round, and no evaluation.
"""

import os
from typing import NamedTuple

from torch import Tensor

Weights = dict[str, Tensor]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Outcome(NamedTuple):
    """The wall time of each round, and the last global weights as proof of training."""

    seconds: list[float]
    weights: Weights
