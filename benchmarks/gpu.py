"""Seconds a round on a GPU: Covey beside the hand-written loop, with the data resident for both.

Name some workloads as arguments, or none for all.
"""

import sys
import time
from statistics import median

import torch
from contenders import covey, loop
from workloads import WORKLOADS, Workload

ROUNDS = 5


def loop_seconds(workload: Workload) -> list[float]:
    """The plain loop, with everything moved to the GPU first."""
    model = workload.model().cuda()
    clients = [(x.cuda(), y.cuda()) for x, y in map(workload.data, range(len(workload.sizes)))]
    weights, total = loop.copy(loop.averaged(model)), loop.copy(loop.averaged(model))
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        loop.train_clients(model, clients, workload, weights, total)
        weights, total = total, weights
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    """Print a Markdown table."""
    torch.backends.cudnn.allow_tf32 = False  # so that the loop is in float32, as Covey is
    print("| Workload | Loop | Covey | Speed-up | Covey in bfloat16 |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or WORKLOADS:
        plain = median(loop_seconds(WORKLOADS[name])[1:])
        ours, short = (
            median(covey.run(WORKLOADS[name], ROUNDS, "cuda", precision=precision).seconds[1:])
            for precision in ("float32", "bfloat16")
        )
        cells = f"{plain:.3f} | {ours:.3f} | {plain / ours:.1f} | {short:.3f}"
        print(f"| {name} | {cells} |", flush=True)
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
