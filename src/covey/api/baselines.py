"""Is federating worth it? The same experiment centralised, with each client alone, and fine-tuned.

Each is an ordinary run: centralised training is a federation of one, and a client that trains alone
is one whose tensors are all local.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.api import notices
from covey.data.loading import Loaded
from covey.data.samples import ClientData, join
from covey.errors import CoveyError, DivergedError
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
    return experiment.fill("baselines", fine_tune_lr=experiment.training.lr / 5)


def run(whole: Simulation, final: Tensors, folder: RunFolder) -> dict[str, Any]:
    """Each baseline's test scores, or `None` if it diverged. Their runs lie in `baselines/`."""
    experiment, scores = whole.loaded.experiment, dict[str, Any]()
    with ExitStack() as stack:
        home = folder.path / "baselines"
        if experiment.privacy:  # these models have no noise, so they are not kept
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, simulation in _variants(whole, final):
            notices.log.warning("Training the %s baseline.", name)
            own = RunFolder(home / name)
            _drop_if_outdated(own, experiment)
            try:
                scores[name] = simulation.run(own, resume=True)["scores"]["test"]
            except DivergedError:
                scores[name] = None
    return scores


def _variants(whole: Simulation, final: Tensors) -> Iterator[tuple[str, Simulation]]:
    experiment, clients = whole.loaded.experiment, whole.loaded.clients
    off: dict[str, Any] = {
        "privacy": None,
        "attack": None,
        "personalisation": None,
        "baselines": Baselines(),
        "strategy": Strategy(),
    }
    off["compression"] = Compression()
    plain = experiment.model_copy(update=off).with_("fleet", joins={})

    def variant(settings: Experiment, data: dict[str, ClientData], **changes: Any) -> Simulation:
        loaded = replace(whole.loaded, experiment=settings, clients=dict(data), diagnose=None)
        return replace(whole, loaded=loaded, strategy=None, **changes)

    pooled = {
        _POOL: {"train": join([data["train"] for data in clients.values() if "train" in data])}
    }
    for name, data in clients.items():
        if held_out := {split: samples for split, samples in data.items() if split != "train"}:
            pooled[name] = held_out
    yield "centralised", variant(plain.with_("model", local=[]), pooled)

    training = {name: data for name, data in clients.items() if "train" in data}
    if any("test" in data for data in training.values()):
        alone = plain.with_("model", local=["*"])
        yield "local", variant(alone, training)
        if not experiment.model.local:
            settings = experiment.baselines
            tuning = alone.model_copy(update={"rounds": settings.fine_tune_rounds, "stop": Stop()})
            tuning = tuning.with_("training", lr=settings.fine_tune_lr, schedule="constant")
            yield "personalised", variant(tuning, training, weights=final, grown=True)


def _drop_if_outdated(own: RunFolder, experiment: Experiment) -> None:
    """More rounds, or other fine-tuning, make the baselines of an earlier ending void."""
    marker = own.path.with_suffix(".json")
    made_for = json.dumps([experiment.rounds, experiment.baselines.table()])
    if not marker.exists() or marker.read_text() != made_for:
        shutil.rmtree(own.path, ignore_errors=True)
        marker.parent.mkdir(exist_ok=True)
        marker.write_text(made_for)
