"""Open a run folder's model in torch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from covey.errors import CoveyError, listing, suggestion
from covey.experiment.plugins import load_function, source_digest
from covey.experiment.schema import Experiment
from covey.inference.trained import Fitted
from covey.models.building import ModelSource, build
from covey.models.network import Network
from covey.models.state import Tensors, unnest
from covey.runs.checkpoints import Checkpoints
from covey.runs.folder import Facts, RunFolder
from covey.runs.personal import holder


@dataclass(frozen=True)
class Torch:
    """The backend that runs the module itself."""

    network: Network

    @torch.no_grad()
    def __call__(self, scaled: Mapping[str, np.ndarray]) -> np.ndarray:
        network = self.network
        # A module may change its input in place, and the arrays may be the user's own.
        inputs = network.as_tensors({key: array.copy() for key, array in scaled.items()})
        return network.values(network(inputs)).double().numpy(force=True)


def open_run(
    run: str | os.PathLike[str], model: ModelSource | None, client: str | None
) -> tuple[Experiment, Fitted, Torch]:
    """The global model, or one client's own."""
    folder = RunFolder(run)
    facts, experiment = folder.facts(), folder.experiment()
    source = _source(folder, experiment, facts) if model is None else model
    network = build(experiment, source, facts.problem)
    if client is not None:
        folder = holder(folder, client)
    tensors = _weights(folder)
    if client is not None or experiment.model.local:
        tensors |= _own_tensors(folder, client)
    own = network.module.state_dict()
    if odd := (network.tensors().keys() - tensors.keys()) | (tensors.keys() - own.keys()):
        raise CoveyError(f"This is not the run's model: they differ in {listing(sorted(odd), 4)}.")
    network.load(tensors)
    network.module.eval()
    return experiment, _fitted(folder, experiment, facts), Torch(network)


def _source(folder: RunFolder, experiment: Experiment, facts: Facts) -> ModelSource | None:
    """The user's factory that the run names, if it is still the same."""
    if factory := experiment.model.factory:
        function = load_function(factory, "model.factory (or use --model)")
        if source_digest(factory) != facts.code.get("model's file"):
            raise CoveyError(
                f"{factory} has changed since this run. If the model is still the same, say so "
                f"with --model {factory}."
            )
        return function
    if not experiment.model.name:
        raise CoveyError(
            f"{folder.path} was trained on a model from Python. Give it again, with "
            "--model FILE.py:FUNCTION or model=."
        )
    return None


def _fitted(folder: RunFolder, experiment: Experiment, facts: Facts) -> Fitted:
    summary, stated = folder.summary() or {}, experiment.evaluation.threshold
    threshold = summary.get("threshold", {}).get("value", stated)
    return Fitted(
        facts.problem,
        None if isinstance(threshold, str) else threshold,
        summary.get("forecast", {}).get("band"),
        _votes(experiment, facts),
        facts.findings.get("readings") or None,
    )


def _votes(experiment: Experiment, facts: Facts) -> int:
    """As many windows as a recording has, since scores and threshold are for its mean.

    Every split counts, because a device that only evaluates has no other.
    """
    windows, recordings = (
        sum(sum(getattr(holding, key).values()) for holding in facts.holdings.values())
        for key in ("samples", "recordings")
    )
    return (
        round(windows / recordings)
        if recordings and experiment.evaluation.unit == "recording"
        else 1
    )


def _weights(folder: RunFolder) -> Tensors:
    """The final model, or the latest one if the run has not ended."""
    path = folder.path / "model.safetensors"
    if not folder.summary():
        return Checkpoints(folder.path / "checkpoints").load()[0].model.tensors
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, SafetensorError):
        raise CoveyError(
            f"{path} is missing or damaged. Resume the run to write it again."
        ) from None


def _own_tensors(folder: RunFolder, client: str | None) -> Tensors:
    if client not in (clients := list(folder.facts().holdings)):
        raise CoveyError(
            "Name the client whose own model you want, with --client. "
            f"{suggestion(client or '', clients)}"
        )
    checkpoints = Checkpoints(folder.path / "checkpoints")
    states = checkpoints.load()[1]
    if not checkpoints.archive.personal:
        raise CoveyError(
            "This run folder lacks the clients' own tensors, which stay on their devices."
            if folder.experiment().model.local
            else "--client has no effect: this run has one model for everyone."
        )
    return unnest("model", states.get(client, {}))
