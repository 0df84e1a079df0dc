"""How much arithmetic a workload needs, and how fast this machine can do any."""

import time

import torch
from contenders import CORES
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import Workload

from covey.training.dense import multiply

SIDE = 2048


def gflop_a_round(workload: Workload) -> float:
    """In the plain loop's products and convolutions, forward and backward, by torch's formulas."""
    model, x = workload.model(), torch.zeros(2, *workload.shape)
    # The fused recurrent and attention kernels have no formula, and their plain forms do.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        model(x).sum().backward()
    return counter.get_total_flops() / len(x) * sum(workload.sizes) * workload.epochs / 1e9


def peak_gflops() -> dict[str, float]:
    """The best rate of a large float32 product on every core, by each library that torch has."""
    torch.set_num_threads(CORES)
    a, b = torch.randn(2, SIDE, SIDE)
    rates = {}
    for name, product in {"torch.mm": torch.mm, "Covey's choice of library": multiply}.items():
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            product(a, b)
            seconds.append(time.perf_counter() - start)
        rates[name] = 2 * SIDE**3 / min(seconds) / 1e9
    return rates
