"""Covey with its default settings. Unlike the peers, its rounds include writing a checkpoint."""

from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load
from workloads import LEARNING_RATE, MOMENTUM, Workload

import covey

from . import Outcome


def run(workload: Workload, rounds: int, device: str = "cpu", **more: str) -> Outcome:
    training = {
        "epochs": workload.epochs,
        "batch_size": workload.batch_size,
        "optimizer": "sgd",
        "lr": LEARNING_RATE,
        "momentum": MOMENTUM,
    }
    data = {f"c{client}": workload.data(client) for client in range(len(workload.sizes))}
    with TemporaryDirectory() as out:
        result = covey.run(
            {"rounds": rounds, "device": device, "training": training | more},
            data=data,
            model=workload.model(),
            out=Path(out),
        )
        weights = load(Path(out, "model.safetensors").read_bytes())
    return Outcome([row["seconds"] for row in result.rounds], weights)
