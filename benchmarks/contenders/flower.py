"""Flower's simulation through the Message API, with one CPU per client and cached data."""

import os
import time
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import Tensor, nn
from workloads import Workload

from . import CORES, Outcome, Weights
from .loop import train


class StrictFedAvg(FedAvg):
    """Flower averages whichever clients succeed, which would make a broken round look fast."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        for reply in replies:
            if reply.has_error():
                raise RuntimeError(f"a client failed: {reply.error.reason}")
        if len(replies) != self.min_train_nodes:
            raise RuntimeError(f"{len(replies)} of {self.min_train_nodes} clients replied")
        return super().aggregate_train(server_round, replies)


@cache
def resident(workload: Workload) -> tuple[nn.Module, list[tuple[Tensor, Tensor]]]:
    """What a Ray actor keeps between messages. Any client may land on it, so it loads them all."""
    torch.set_num_threads(1)
    return workload.model(), [workload.data(client) for client in range(len(workload.sizes))]


def train_client(workload: Workload, message: Message, context: Context) -> Message:
    model, clients = resident(workload)
    x, y = clients[int(context.node_config["partition-id"])]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    train(model, x, y, workload)
    arrays, metrics = ArrayRecord(model.state_dict()), MetricRecord({"num-examples": len(x)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def run(workload: Workload, rounds: int) -> Outcome:
    described = (Path.home() / "ray_bootstrap_config.yaml").exists()
    if not described or os.environ.get("FLWR_TELEMETRY_ENABLED") != "0":
        raise RuntimeError("start Flower through benchmarks/loopback.sh, or it calls outside")

    clients = len(workload.sizes)
    server_app, client_app = ServerApp(), ClientApp()
    ticks: list[float] = []
    weights: Weights = {}

    @client_app.train()
    def on_train(message: Message, context: Context) -> Message:
        return train_client(workload, message, context)

    @server_app.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = StrictFedAvg(
            fraction_evaluate=0.0, min_train_nodes=clients, min_available_nodes=clients
        )
        result = strategy.start(
            grid,
            ArrayRecord(workload.model().state_dict()),
            num_rounds=rounds,
            # Flower calls this before the first round and after each one.
            evaluate_fn=lambda *_: ticks.append(time.perf_counter()),
        )
        weights.update(result.arrays.to_torch_state_dict())

    # Flower now steers users to `flwr run`. This starts the same engine with its state in memory,
    # and needs no packaged app and no server that outlives the run.
    run_simulation(
        server_app,
        client_app,
        num_supernodes=clients,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {"num_cpus": CORES},
        },
    )
    return Outcome([end - start for start, end in pairwise(ticks)], weights)
