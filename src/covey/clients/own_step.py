"""Run a researcher's own local step for one client."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch

from covey.federation.messages import Train
from covey.models.network import Network
from covey.models.state import Tensors, nest, unnest
from covey.randomness import derive, generator, seeded_globals
from covey.strategies import Client, LocalStep
from covey.training.batches import TARGET, Rows, round_sizes, shuffled
from covey.training.engine import Engine
from covey.training.streams import Streams
from covey.training.trainer import Trained


def run_own_step(
    step: LocalStep, engine: Engine, name: str, rows: Rows, state: Tensors, task: Train, seed: int
) -> tuple[Trained, Tensors, Tensors]:
    """Train the engine's module as it stands. Return the result, what to send and what to keep."""
    objective, moment, calls = engine.objective, (task.round, task.exchange), count()
    network, settings = objective.network, objective.settings
    sizes = round_sizes(len(rows), settings, bool(objective.norms))
    losses: list[torch.Tensor] = []

    def batches() -> Iterator[tuple[Any, torch.Tensor]]:
        again = [call] if (call := next(calls)) else []
        random = generator(seed, "order", *moment, name, *again)
        changes = [generator(seed, "augment", *moment, name, *again)]
        order = torch.from_numpy(shuffled(len(rows), sum(sizes), random)).to(network.device)
        for batch in map(rows.take, order.split(sizes)):
            batch = objective.augment(batch, changes) if objective.augment else batch
            y = batch.pop(TARGET)
            yield batch["x"] if list(batch) == ["x"] else batch, y

    def loss(output: Any, y: torch.Tensor) -> torch.Tensor:
        losses.append((value := objective.loss(output, y)).detach())
        return value

    def copies(tensors: Tensors) -> Tensors:
        return {key: tensor.to(network.device, copy=True) for key, tensor in tensors.items()}

    client = Client(
        name,
        network.module,
        batches,
        loss,
        task.lr,
        settings,
        received=copies(task.extra),
        state=copies(unnest("strategy", state)),
        saved_personal=unnest("model", state),
    )
    engine.prepare()
    Streams([stream := derive(seed, "dropout", *moment, name)], network.device).use(0)
    with torch.enable_grad(), seeded_globals(stream):
        step.train(client)
    network.module.zero_grad()

    seen = torch.stack(losses) if losses else torch.zeros(1, device=network.device)
    trained = _stacked({key: t for key, t in network.tensors().items() if key in engine.varying})
    personal = Network(client.own_model, network.problem).tensors() if client.own_model else {}
    kept = nest("strategy", client.state) | nest("model", personal)
    summary = {"first": seen[:1], "mean": seen.mean()[None]}
    return Trained(trained, summary, {}), _stacked(client.send), _stacked(kept)


def _stacked(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone()[None] for name, tensor in tensors.items()}
