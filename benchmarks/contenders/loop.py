"""FedAvg written by hand: one client after another, with every core as a torch thread."""

import time
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from workloads import LEARNING_RATE, MOMENTUM, Workload

from . import CORES, Outcome, Weights


def batches(x: Tensor, y: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """One shuffled epoch. A DataLoader would fetch sample by sample and slow every peer."""
    for rows in torch.randperm(len(x), device=x.device).split(size):
        yield x.index_select(0, rows), y.index_select(0, rows)


def train(model: nn.Module, x: Tensor, y: Tensor, workload: Workload) -> None:
    """One client's work in one round."""
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
    for _ in range(workload.epochs):
        for inputs, labels in batches(x, y, workload.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()


def averaged(model: nn.Module) -> Weights:
    """The model's own tensors that FedAvg averages: all but BatchNorm's integer counter."""
    return {name: value for name, value in model.state_dict().items() if value.is_floating_point()}


def copy(weights: Weights) -> Weights:
    return {name: value.clone() for name, value in weights.items()}


def train_clients(
    model: nn.Module,
    clients: Iterable[tuple[Tensor, Tensor]],
    workload: Workload,
    weights: Weights,
    total: Weights,
) -> None:
    """Train each client from `weights`, and leave their part of the average in `total`."""
    local = averaged(model)
    samples = sum(workload.sizes)
    for value in total.values():
        value.zero_()
    for x, y in clients:
        for name, value in local.items():
            value.copy_(weights[name])
        train(model, x, y, workload)
        for name, value in local.items():
            total[name].add_(value, alpha=len(x) / samples)


def run(workload: Workload, rounds: int) -> Outcome:
    torch.set_num_threads(CORES)
    model = workload.model()
    clients = [workload.data(client) for client in range(len(workload.sizes))]
    weights, total = copy(averaged(model)), copy(averaged(model))
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        train_clients(model, clients, workload, weights, total)
        weights, total = total, weights
        seconds.append(time.perf_counter() - start)
    return Outcome(seconds, weights)
