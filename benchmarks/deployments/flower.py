"""Flower's deployment runtime: a SuperLink and SuperNodes, with the same model and samples."""

import inspect
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from .covey import samples, small

_PROJECT = """
[project]
name = "overhead"
version = "1.0.0"
description = "FedAvg on one batch a client"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "covey"

[tool.flwr.app.components]
serverapp = "overhead:server"
clientapp = "overhead:client"
"""
_APP = """
import json, pathlib, time
import numpy as np, torch
from torch import nn
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

{shared}
server = ServerApp()
client = ClientApp()

@client.train()
def train(message, context):
    model, (x, y) = small(), map(torch.from_numpy, samples(context.node_config["number"]))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    nn.functional.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad
    content = dict(arrays=ArrayRecord(model.state_dict()), m=MetricRecord({{"num-examples": 16}}))
    return Message(RecordDict(content), reply_to=message)

@server.main()
def main(grid, context):
    ticks = []
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes={nodes}, min_available_nodes={nodes})
    start = ArrayRecord(small().state_dict())
    strategy.start(grid, start, {rounds}, evaluate_fn=lambda *_: ticks.append(time.time()))
    pathlib.Path({ticks!r}).write_text(json.dumps(ticks))
"""


def round_seconds(folder: Path, nodes: int, rounds: int) -> list[float]:
    if os.environ.get("FLWR_TELEMETRY_ENABLED") != "0":
        raise RuntimeError("start Flower through benchmarks/loopback.sh, or it calls outside")
    (app := folder / "app").mkdir(parents=True)
    ticks, shared = folder / "ticks.json", inspect.getsource(small) + inspect.getsource(samples)
    (app / "pyproject.toml").write_text(_PROJECT)
    (app / "overhead.py").write_text(
        _APP.format(shared=shared, nodes=nodes, rounds=rounds, ticks=str(ticks))
    )
    (folder / "config.toml").write_text(
        '[superlink]\ndefault = "here"\n[superlink.here]\n'
        'address = "127.0.0.1:8000"\ninsecure = true'
    )
    programs = Path(sys.executable).parent
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "FLWR_HOME": str(folder),
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "flower.log").open("w"))

        def start(*words: str) -> subprocess.Popen:
            process = subprocess.Popen(words, env=environment, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        start("flower-superlink", "--insecure")
        for number in range(nodes):
            own = "--port", str(9100 + number), "--node-config", f"number={number}"
            start("flower-supernode", "--insecure", "--superlink", "127.0.0.1:8000", *own)
        for _ in range(60):  # until the SuperLink answers
            if not start("flwr", "list", "here").wait():
                break
            time.sleep(1)
        start("flwr", "run", str(app), "here", "--stream").wait()
    if not ticks.exists():
        raise RuntimeError((folder / "flower.log").read_text()[-4000:])
    return [end - start for start, end in pairwise(json.loads(ticks.read_text()))]
