"""The hand-written loop in one long-lived, single-threaded process per core.

Each worker keeps its clients' data and sums their weights itself. Weights cross in shared memory,
so a round costs one short message each way per worker.
"""

import time
from multiprocessing.connection import Connection

import torch
from torch import multiprocessing
from workloads import Workload

from . import CORES, Outcome, Weights
from .loop import averaged, copy, train_clients


def balance(sizes: tuple[int, ...], workers: int) -> list[list[int]]:
    """Deal the clients, largest first, each to the worker with the fewest samples so far."""
    hands: list[list[int]] = [[] for _ in range(workers)]
    for client in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        min(hands, key=lambda hand: sum(sizes[held] for held in hand)).append(client)
    return hands


def shared(weights: Weights) -> Weights:
    return {name: value.share_memory_() for name, value in copy(weights).items()}


def work(
    workload: Workload, hand: list[int], weights: Weights, total: Weights, server: Connection
) -> None:
    # More than one thread only where there are more cores than clients to fill them.
    torch.set_num_threads(max(1, CORES // len(workload.sizes)))
    model = workload.model()
    clients = [workload.data(client) for client in hand]
    while server.recv():
        train_clients(model, clients, workload, weights, total)
        server.send(True)


def run(workload: Workload, rounds: int) -> Outcome:
    # The server's idle threads would spin on the workers' cores.
    torch.set_num_threads(1)
    # Forking a process that has run torch's threads can hang.
    context = multiprocessing.get_context("spawn")
    weights = shared(averaged(workload.model()))
    pipes, totals, workers = [], [], []
    for hand in balance(workload.sizes, min(CORES, len(workload.sizes))):
        ours, theirs = context.Pipe()
        total = shared(weights)
        arguments = (workload, hand, weights, total, theirs)
        worker = context.Process(target=work, args=arguments, daemon=True)
        worker.start()
        theirs.close()  # So that a dead worker raises here instead of hanging the round.
        pipes.append(ours)
        totals.append(total)
        workers.append(worker)

    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        for pipe in pipes:
            pipe.send(True)
        for pipe in pipes:
            pipe.recv()
        for name, value in weights.items():
            value.copy_(totals[0][name])
            for total in totals[1:]:
                value.add_(total[name])
        seconds.append(time.perf_counter() - start)

    for pipe, worker in zip(pipes, workers, strict=True):
        pipe.send(False)
        worker.join()
    return Outcome(seconds, weights)
