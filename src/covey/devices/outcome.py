"""What a site is left with: the final model, and how it compares with going alone."""

import logging
import shutil
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel, ValidationError

from covey.api import baselines
from covey.api.fingerprints import fingerprints
from covey.api.simulation import Simulation
from covey.clients.device import Device
from covey.data.samples import holding
from covey.errors import CoveyError
from covey.experiment.schema import Experiment, Stop
from covey.federation.loop import Checkpoint
from covey.federation.orders import Finish, Order
from covey.federation.stopping import Referee
from covey.files import write_atomically
from covey.models.building import build, with_defaults
from covey.models.state import Model, unnest
from covey.runs import wording
from covey.runs.folder import FORMAT_VERSION, Facts, RunFolder
from covey.runs.ledger import Ledger
from covey.runs.personal import FINE_TUNED
from covey.runs.report.templates import render
from covey.runs.summary import summarise

log = logging.getLogger("covey")

MODEL, _ALONE = "model", "alone"


class _Threshold(BaseModel):
    value: float


class _Told(BaseModel):
    """What the server says of the run's end."""

    status: str
    reason: str
    rounds: int
    threshold: _Threshold | None = None
    privacy: dict[str, Any] | None = None
    forecast: dict[str, Any] = {}


def _told(finish: Finish) -> _Told:
    try:
        return _Told.model_validate_json(finish.outcome)
    except ValidationError:
        raise CoveyError("The server sent a malformed outcome.") from None


def keep(home: Path, site: Simulation, device: Device, order: Order, finish: Finish) -> None:
    """Store the final model, with any tensors of the site's own, as a run folder."""
    assert device.setup
    problem, told, name = device.setup.problem, _told(finish), device.name
    experiment, code, strategy = site.resolve()
    experiment = with_defaults(experiment, problem, code).with_("model", local=[])
    if told.threshold:
        experiment = experiment.with_("evaluation", threshold=told.threshold.value)
    own = unnest("model", device.state(order))
    network = build(experiment, code.model, problem)
    known = fingerprints(experiment, code, strategy, network, with_weights=False)
    network.load(tensors := device.setup.model | finish.model | own)
    referee = Referee(experiment, 1)
    referee.end(told.status, told.reason)
    tallies = {side: {name: it} for side, it in device.held_out_scores(order, finish.model).items()}
    summary = summarise(experiment, problem, referee, [], tallies)
    summary |= told.model_dump(include={"rounds", "privacy"}, exclude_unset=True)
    summary["model"] = "personalised" if own else "global"
    if "forecast" in summary:
        summary["forecast"]["band"] = told.forecast.get("band")

    for old in (MODEL, _ALONE):  # of an ending that more rounds have since overtaken
        shutil.rmtree(home / old, ignore_errors=True)
    folder, loaded = RunFolder(home / MODEL), site.loaded
    held, versions = holding(name, loaded.clients[name]), {"covey": version("covey")}
    facts = Facts(
        FORMAT_VERSION,
        problem,
        {name: held},
        loaded.split,
        asdict(loaded.findings),
        known,
        versions,
    )
    with folder.locked():
        Ledger(folder).begin(
            experiment, facts, Checkpoint(0, Model(tensors, device.setup.roles), {})
        )
        folder.write("model.safetensors", safetensors.torch.save(network.state_dict()))
        folder.write_summary(summary)


def fine_tune(home: Path, site: Simulation) -> None:
    """Make the site's personal model, if the experiment fine-tunes."""
    folder, (data,) = RunFolder(home / MODEL), site.loaded.clients.values()
    experiment = folder.experiment()
    if (
        (settings := experiment.personalisation)
        and settings.method == "fine-tune"
        and "train" in data
    ):
        final = safetensors.torch.load_file(folder.path / "model.safetensors")
        rate = settings.lr or baselines.fine_tuning_lr(experiment)
        tuning = baselines.fine_tuned(
            _under(site, experiment, folder), final, settings.rounds, rate
        )
        baselines.scores(tuning, folder.path / FINE_TUNED)


def compare(home: Path, site: Simulation) -> Path:
    """Train on the site's data alone, and write the site's report. Nothing of this is sent."""
    folder = RunFolder(home / MODEL)
    joint, experiment, problem = folder.summary() or {}, folder.experiment(), folder.facts().problem
    ((name, data),) = site.loaded.clients.items()
    split = next((side for side in ("test", "validation") if side in joint["scores"]), None)
    scores, fault = {"Joint model": joint["scores"].get(split)}, None
    if split and "train" in data:
        log.warning("Training on this site's data alone, to compare. Nothing more is sent.")
        settings = experiment.model_copy(update={"rounds": joint["rounds"], "stop": Stop()})
        try:
            summary = baselines.alone(_under(site, settings, folder)).run(
                RunFolder(home / _ALONE), resume=True
            )
            scores["This site alone"] = summary["scores"][split]
        except CoveyError as error:
            fault = f"Training alone failed: {error}"
    if tuned := RunFolder(folder.path / FINE_TUNED).summary():
        scores["Joint model, fine-tuned here"] = tuned["scores"].get(split)
    page = render(
        "site.html",
        name=name,
        summary=joint,
        split=split,
        how=site.loaded.split,
        unit=wording.unit(experiment),
        scores=scores,
        metrics=_metrics(scores, joint, split),
        classes=problem.classes or [],
        trained=len(data.get("train", ())),
        fault=fault,
    )
    write_atomically(home / "report.html", page)
    return home / "report.html"


def _under(site: Simulation, experiment: Experiment, folder: RunFolder) -> Simulation:
    """The site's data and code, with the joint model's classes and scaling."""
    experiment = experiment.with_("fleet", workers=site.loaded.experiment.fleet.workers)
    return replace(
        site, loaded=replace(site.loaded, experiment=experiment), problem=folder.facts().problem
    )


def _metrics(scores: dict[str, Any], joint: dict[str, Any], split: str | None) -> list[str]:
    pooled = scores["Joint model"]["pooled"] if split else {}
    return [key for key in pooled if key not in wording.misleading(joint, split)]
