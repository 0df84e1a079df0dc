"""Seconds a round on a GPU: Covey beside the hand-written loop, with the data resident for both."""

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
    print("| Workload | Loop | Covey | Speed-up |\n|---|---|---|---|")
    for name, workload in WORKLOADS.items():
        plain = median(loop_seconds(workload)[1:])
        ours = median(covey.run(workload, ROUNDS, "cuda").seconds[1:])
        print(f"| {name} | {plain:.3f} | {ours:.3f} | {plain / ours:.1f} |", flush=True)
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
