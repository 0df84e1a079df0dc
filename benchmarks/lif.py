"""The speed of a LIF layer, forward and backward, against snnTorch doing the same work.

python benchmarks/lif.py [--threads N] [--cpu-time]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import snntorch
import torch
from snntorch.surrogate import custom_surrogate

from covey.models.spiking import LIF

STEPS, BETA = 128, 0.9
SIZES = (8, 32), (32, 100), (64, 100), (32, 300), (128, 300)
"""Batch and neurons."""

Layer = Callable[[torch.Tensor], torch.Tensor]


def reference() -> Layer:
    """`snntorch.Leaky` with the same reset, surrogate and learned threshold, a step at a time."""
    triangle = custom_surrogate(lambda excess, above, _: above * (1 - excess.abs()).clamp(min=0))
    leaky = snntorch.Leaky(BETA, spike_grad=triangle, learn_threshold=True, reset_mechanism="zero")

    def layer(x: torch.Tensor) -> torch.Tensor:
        potential, spikes = torch.zeros_like(x[:, 0]), []
        for current in x.unbind(1):  # indexing each step would be far slower backwards
            spike, potential = leaky(current, potential)
            spikes.append(spike)
        return torch.stack(spikes, 1)

    return layer


def both_ways(layer: Layer, x: torch.Tensor, above: torch.Tensor) -> list[torch.Tensor]:
    """The spikes, and the input's gradient."""
    x = x.detach().requires_grad_()
    (spikes := layer(x)).backward(above)
    assert x.grad is not None
    return [spikes.detach(), x.grad]


def timed(work: Callable[[], object], clock: Callable[[], float]) -> float:
    """The median of 21 times, in milliseconds."""
    times = []
    for _ in range(21):
        began = clock()
        work()
        times.append(clock() - began)
    return 1000 * median(times)


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    print("| Batch | Neurons | snnTorch (ms) | Covey (ms) | Times faster | Same result |")
    print("|---|---|---|---|---|---|")
    for batch, neurons in SIZES:
        x, above = torch.randn(2, batch, STEPS, neurons)
        works = [partial(both_ways, it, x, above) for it in (reference(), LIF(beta=BETA))]
        same = all(map(partial(torch.allclose, atol=1e-4), *(work() for work in works)))
        theirs, ours = (timed(work, clock) for work in works)
        print(
            f"| {batch} | {neurons} | {theirs:.1f} | {ours:.2f} | {theirs / ours:.1f} | "
            f"{'yes' if same else 'no'} |"
        )


if __name__ == "__main__":
    main()
