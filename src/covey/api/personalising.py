"""Give each client a model of its own, and set its scores beside the global and the local model."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from covey.api import baselines, notices
from covey.errors import CoveyError
from covey.experiment.safeguards import Baselines
from covey.experiment.schema import Experiment
from covey.models import parts
from covey.models.network import Network
from covey.models.state import Tensors
from covey.runs.folder import RunFolder
from covey.runs.personal import FINE_TUNED
from covey.statistics.holdings import Holding

if TYPE_CHECKING:
    from covey.api.simulation import Simulation

_UNGUARDED = (
    "The models that personalisation trained after the rounds have no noise. Their scores are "
    "outside the guarantee, and they were not kept."
)


def resolve(
    experiment: Experiment, network: Network, holdings: Mapping[str, Holding]
) -> Experiment:
    """Fill in the defaults, and name in `model.local` the tensors that stay with each client."""
    if not (settings := experiment.personalisation):
        return experiment
    experiment = experiment.fill("personalisation", compare=not experiment.privacy)
    if settings.method == "fine-tune":
        if experiment.model.local:
            raise CoveyError(
                "personalisation.method 'fine-tune' starts from one global model, and with "
                "model.local there is none. Keep one of the two."
            )
        return experiment.fill("personalisation", lr=baselines.fine_tuning_lr(experiment) or None)
    names = parts.head(network) if settings.method == "head" else parts.norms(network)
    if why := _obstacle(experiment, network, names, holdings):
        raise CoveyError(f"personalisation.method {settings.method!r} {why} Or use 'fine-tune'.")
    local = dict.fromkeys([*experiment.model.local, *map(glob.escape, names)])
    return experiment.with_("model", local=list(local))


def _obstacle(
    experiment: Experiment, network: Network, names: list[str], holdings: Mapping[str, Holding]
) -> str | None:
    if not names:
        return "finds no such layer in this model. Name the tensors in model.local."
    if all(name in names for name, it in network.tensors().items() if it.requires_grad):
        return "would leave nothing of this model to share. Give it another layer."
    if idle := [name for name, held in holdings.items() if "train" not in held.samples]:
        return (
            f"would score client {idle[0]!r}, which has no training data, with untrained layers. "
            'Let every client train, as split.holdout = { session = "last" } does.'
        )
    if experiment.privacy and experiment.privacy.unit == "client":
        return "would put tensors without noise in the run folder. Set privacy.unit to 'record'."
    if experiment.strategy.z == "search":
        return "would train its layers in the trials of strategy.z 'search'. Set that to 'auto'."
    return None


def after_rounds(
    whole: Simulation, final: Tensors, folder: RunFolder, summary: Mapping[str, Any]
) -> dict[str, Any]:
    """Fine-tune if the experiment says so, and return what the summary gains."""
    experiment, clients = whole.loaded.experiment, whole.loaded.clients
    if not (settings := experiment.personalisation):
        return {}
    tested = [name for name, data in clients.items() if {"train", "test"} <= data.keys()]
    apart = _with_threshold(whole, summary)
    ways = {summary["model"]: summary["scores"].get("test")}
    others: dict[str, tuple[str, Simulation]] = {}
    if settings.method == "fine-tune":
        tuning = baselines.fine_tuned(apart, final, settings.rounds, settings.lr or 0.0)
        others["personalised"] = FINE_TUNED, tuning
    if settings.compare and tested:
        if settings.method != "fine-tune":
            others["global"] = "baselines/global", _shared(whole)
        if "local" in summary.get("baselines", {}):
            ways["local"] = summary["baselines"]["local"]
        else:
            others["local"] = "baselines/local", baselines.alone(apart)
    with baselines.home(experiment, folder) as home:
        for way, (place, simulation) in others.items():
            notices.log.warning("Training the %s model%s.", way, "s" * (way != "global"))
            ways[way] = baselines.scores(simulation, home / place)
    gained: dict[str, Any] = {"personalisation": {"method": settings.method}}
    gained["personalisation"] |= _side_by_side(ways, tested)
    if experiment.privacy and others:
        gained["notices"] = [*summary.get("notices", ()), _UNGUARDED]
    return gained


def _with_threshold(whole: Simulation, summary: Mapping[str, Any]) -> Simulation:
    """Clients that cannot choose a threshold among themselves keep the run's."""
    experiment = whole.loaded.experiment
    if experiment.evaluation.chooses_threshold and not baselines.validates_alone(whole):
        experiment = experiment.with_("evaluation", threshold=summary["threshold"]["value"])
    return replace(whole, loaded=replace(whole.loaded, experiment=experiment))


def _shared(whole: Simulation) -> Simulation:
    """The same federation, with nothing kept on the clients."""
    experiment = whole.loaded.experiment
    off = {"personalisation": None, "privacy": None, "baselines": Baselines()}
    settings = experiment.model_copy(update=off).with_("model", local=[])
    return replace(
        baselines.variant(whole, settings, whole.loaded.clients), strategy=whole.strategy
    )


def _side_by_side(ways: Mapping[str, Any], clients: list[str]) -> dict[str, Any]:
    """One score of each model for each client that has a model of its own, and pooled over those.

    The score is a mean over samples, so it pools exactly. A model that diverged scores `None`.
    """
    ways = {way: ways[way] for way in ("personalised", "global", "local") if way in ways}
    scored = [it for it in ways.values() if it]
    listed = [name for name in clients if all(name in it["per_client"] for it in scored)]
    if not (listed and scored):
        return {}
    some = scored[0]
    metric = "accuracy" if "accuracy" in some["pooled"] else "mae"
    per_client = {
        name: {"count": some["per_client"][name]["count"]}
        | {way: it and it["per_client"][name][metric] for way, it in ways.items()}
        for name in listed
    }
    count = sum(own["count"] for own in per_client.values())
    pooled = {
        way: it and sum(own["count"] * own[way] for own in per_client.values()) / count
        for way, it in ways.items()
    }
    found = {"metric": metric, "count": count, "clients": len(clients), "pooled": pooled}
    return found | {"per_client": per_client}
