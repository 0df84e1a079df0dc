"""Is federating worth it? The same experiment centralised, with each client alone, and fine-tuned.

Each is an ordinary run: centralised training is a federation of one, and a client that trains alone
is one whose tensors are all local.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
from xxhash import xxh3_128_hexdigest

from covey.api import notices
from covey.data.loading import Loaded
from covey.data.samples import ClientData, join
from covey.errors import CoveyError, DivergedError
from covey.experiment.availability_settings import Availability
from covey.experiment.compression_settings import Compression
from covey.experiment.safeguards import Baselines
from covey.experiment.schema import Experiment, Stop
from covey.experiment.strategy_settings import Strategy
from covey.models.state import Tensors
from covey.runs.folder import RunFolder

if TYPE_CHECKING:
    from covey.api.simulation import Simulation

_POOL = "everyone, pooled"


def resolve(experiment: Experiment, loaded: Loaded) -> Experiment:
    """Check that there is something to compare on, and fill in the defaults."""
    if not any("test" in data for data in loaded.clients.values()):
        raise CoveyError("baselines.run needs test data to compare on. Set split.kind.")
    return experiment.fill("baselines", fine_tune_lr=fine_tuning_lr(experiment))


def fine_tuning_lr(experiment: Experiment) -> float:
    """The learning rate for fine-tuning, unless one is stated."""
    return experiment.training.lr / 5


def run(whole: Simulation, final: Tensors, folder: RunFolder) -> dict[str, Any]:
    """Each baseline's test scores, or `None` if it diverged. Their runs lie in `baselines/`."""
    found = {}
    with home(whole.loaded.experiment, folder) as place:
        for name, simulation in _variants(whole, final):
            notices.log.warning("Training the %s baseline.", name)
            found[name] = scores(simulation, place / "baselines" / name)
    return found


@contextmanager
def home(experiment: Experiment, folder: RunFolder) -> Iterator[Path]:
    """Where further runs go. Under privacy their models have no noise, so they are not kept."""
    with tempfile.TemporaryDirectory() if experiment.privacy else nullcontext(folder.path) as path:
        yield Path(path)


def scores(simulation: Simulation, path: Path) -> dict[str, Any] | None:
    """Run or resume a further run, for its test scores. It has none if it diverges."""
    _drop_if_outdated(path, simulation)
    try:
        found: dict[str, Any] = simulation.run(RunFolder(path), resume=True)["scores"]
    except DivergedError:
        return None
    return found.get("test")


def variant(whole: Simulation, settings: Experiment, data: Mapping[str, ClientData]) -> Simulation:
    """The same code and problem, under other settings."""
    loaded = replace(whole.loaded, experiment=settings, clients=dict(data), diagnose=None)
    return replace(whole, loaded=loaded, strategy=None)


def alone(whole: Simulation) -> Simulation:
    """Each client that has training data, by itself."""
    training = {name: data for name, data in whole.loaded.clients.items() if "train" in data}
    settings = _plain(whole.loaded.experiment).with_("model", local=["*"])
    if settings.stop.on == "validation" and not validates_alone(whole):
        settings = settings.model_copy(update={"stop": Stop()})
    return variant(whole, settings, training)


def validates_alone(whole: Simulation) -> bool:
    """Whether any validation data is left without the clients that do not train."""
    return any({"train", "validation"} <= data.keys() for data in whole.loaded.clients.values())


def fine_tuned(whole: Simulation, final: Tensors, rounds: int, lr: float) -> Simulation:
    """The same, from the final global model."""
    loaded = alone(whole).loaded
    tuning = loaded.experiment.model_copy(update={"rounds": rounds, "stop": Stop()})
    tuning = tuning.with_("training", lr=lr, schedule="constant")
    return replace(variant(whole, tuning, loaded.clients), weights=final, grown=True)


def _plain(experiment: Experiment) -> Experiment:
    off: dict[str, Any] = {
        "privacy": None,
        "attack": None,
        "availability": Availability(),
        "personalisation": None,
        "baselines": Baselines(),
        "strategy": Strategy(),
        "compression": Compression(),
    }
    return experiment.model_copy(update=off).with_("fleet", joins={})


def _variants(whole: Simulation, final: Tensors) -> Iterator[tuple[str, Simulation]]:
    experiment, clients = whole.loaded.experiment, whole.loaded.clients
    pooled = {
        _POOL: {"train": join([data["train"] for data in clients.values() if "train" in data])}
    }
    for name, data in clients.items():
        if held_out := {split: samples for split, samples in data.items() if split != "train"}:
            pooled[name] = held_out
    yield "centralised", variant(whole, _plain(experiment).with_("model", local=[]), pooled)

    if any({"train", "test"} <= data.keys() for data in clients.values()):
        yield "local", alone(whole)
        if not experiment.model.local:
            rounds, lr = experiment.baselines.fine_tune_rounds, experiment.baselines.fine_tune_lr
            yield "personalised", fine_tuned(whole, final, rounds, lr or 0.0)


def _drop_if_outdated(path: Path, simulation: Simulation) -> None:
    """More rounds, other fine-tuning or another start make the run of an earlier ending void."""
    experiment, marker = simulation.loaded.experiment, path.with_suffix(".json")
    start = (simulation.weights or {}) if simulation.grown else {}
    digest = xxh3_128_hexdigest(safetensors.torch.save(start))
    made_for = json.dumps([experiment.rounds, experiment.training.lr, digest])
    if not marker.exists() or marker.read_text() != made_for:
        shutil.rmtree(path, ignore_errors=True)
        marker.parent.mkdir(exist_ok=True)
        marker.write_text(made_for)
