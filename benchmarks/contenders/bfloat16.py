"""Covey in bfloat16. That is other arithmetic than the peers', so it is reported apart."""

from workloads import Workload

from . import Outcome, covey


def run(workload: Workload, rounds: int) -> Outcome:
    return covey.run(workload, rounds, precision="bfloat16")
