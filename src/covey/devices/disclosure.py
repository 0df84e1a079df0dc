"""The page of everything that would leave a site, for those who must approve it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import tomli_w

from covey.clients.host import Host
from covey.clients.policy import Floor
from covey.experiment.schema import Experiment
from covey.files import write_atomically
from covey.fleets.network.invitations import Invitation
from covey.fleets.network.protocol import Hello, Terms
from covey.runs.report.templates import render
from covey.statistics import floors

EXACT, WITHHELD = "None: the server sees it exactly", "Not sent"


class Field(NamedTuple):
    """One outgoing field, under its name in the message."""

    name: str
    meaning: str
    protection: str = EXACT
    value: str = ""


def write(
    home: Path, invitation: Invitation, terms: Terms, hello: Hello, host: Host, floor: Floor | None
) -> Path:
    """Write the page."""
    experiment = host.experiment
    page = render(
        "disclosure.html",
        name=invitation.name,
        url=invitation.url,
        digest=terms.digest,
        settings=tomli_w.dumps(terms.settings),
        needs=terms.needs,
        plainly=_plainly(experiment, hello, floor),
        messages=messages(hello, host, floor),
    )
    write_atomically(home / "what-leaves.html", page)
    return home / "what-leaves.html"


def messages(hello: Hello, host: Host, floor: Floor | None) -> dict[str, list[Field]]:
    """Each kind of message that this site would send, with its fields."""
    experiment, sides = host.experiment, hello.holding.samples.keys()
    found = {"When it joins": _hello(hello, experiment)}
    if "train" in sides:
        if statistics := _statistics(experiment):
            found["Before the first round"] = statistics
        found["Each round"] = _update(experiment, host.correction.sends_more)
    if not (floor or experiment.keeps_scores) and (sides - {"train"} or not experiment.privacy):
        found["When the server asks for scores"] = _scores(experiment)
    return found | {
        "With every request": [
            Field("secret", "The invitation's secret, which says who this is"),
            Field("seconds", "How long this device took over a task"),
            Field("address", "This site's network address, and when it is online"),
            Field(
                "reason", "If it declines a task or stops: a fixed phrase, without data or paths"
            ),
        ]
    }


def _hello(hello: Hello, experiment: Experiment) -> list[Field]:
    hidden = WITHHELD if experiment.privacy else EXACT
    meanings = {
        "inputs": ("The shape and type of a sample", EXACT),
        "target": ("The shape and type of a label", EXACT),
        "samples": (
            "How many samples each split has",
            "Only which splits exist" if experiment.privacy else EXACT,
        ),
        "recordings": ("How many recordings or patients each split has", hidden),
        "labels": (
            "The names of the classes",
            "The experiment's public list" if experiment.privacy else EXACT,
        ),
        "label_counts": ("How many samples of each class each split has", hidden),
        "digest": (
            "A fingerprint of all the data, to notice a change",
            "Keyed with this device's secret"
            if experiment.privacy
            else "Cannot be reversed, but confirms a guess of all the data",
        ),
        "terms": ("The fingerprint of the experiment that this site accepts", EXACT),
        "settings": (
            "Data settings as this site's files resolved them, such as column names",
            EXACT,
        ),
        "split": ("How the test data was chosen", EXACT),
        "readings": ("The numbers of antennas and subcarriers, or of a sensor's channels", EXACT),
    }
    values = asdict(hello)
    values = values.pop("holding") | values
    return [
        Field(key, *meanings[key], json.dumps(it, ensure_ascii=False)) for key, it in values.items()
    ]


def _statistics(experiment: Experiment) -> list[Field]:
    scaling, moments = experiment.scaling, "count, mean, spread, lowest and highest value"
    fields = {
        Field(
            "input", f"For scaling: the {moments} of each channel or feature of the training data"
        ): (scaling.inputs != "none" and not scaling.bounds),
        Field("target", f"For scaling: the {moments} of the training targets"): (
            scaling.target != "none" and not scaling.target_bounds
        ),
        Field(
            "motion",
            "For the motion floor: each class's count, sum and spread of three measures of motion",
        ): (floors.wanted(experiment)),
        Field(
            "scatter",
            "For discriminant analysis: each class's count and sum, and the features' products",
        ): (bool(experiment.signal and experiment.signal.lda)),
    }
    return [field for field, sent in fields.items() if sent]


def _update(experiment: Experiment, extras: bool) -> list[Field]:
    privacy, packed = experiment.privacy, experiment.compression.active
    hidden, guard = WITHHELD if privacy else EXACT, EXACT
    if privacy and experiment.server_adds_noise:
        guard = f"Clipped to length {privacy.clip:g}. The server sees it without noise"
    elif privacy:
        guard = f"Clipped and noised on this device, protecting each {privacy.unit}"
    return [
        Field(
            "change",
            "How training here changed each shared weight and running statistic of the model",
            guard,
        ),
        Field("count", "The number of training samples", hidden),
        Field("losses", "The training loss, at the first step and on average", hidden),
        Field("counters", "The model's integer buffers, such as its number of steps", hidden),
        Field(
            "extra",
            "What the strategy sends besides, such as mean gradients",
            EXACT if extras else WITHHELD,
        ),
        Field(
            "packed",
            "The change, rounded to fewer bits, in place of the above",
            guard if packed else WITHHELD,
        ),
        Field(
            "packed_extra",
            "The names of the strategy's rounded tensors",
            EXACT if packed and extras else WITHHELD,
        ),
    ]


def _scores(experiment: Experiment) -> list[Field]:
    sides = "validation and test" if experiment.privacy else "validation, test or training"
    return [
        Field(
            "samples, loss", f"The number of {sides} samples, and the model's summed loss on them"
        ),
        Field("confusion", "For classes: how many samples of each class got each prediction"),
        Field(
            "histograms",
            "For thresholds and AUROC: how many samples of each class got each probability",
        ),
        Field(
            "errors",
            "For values: sums and histograms of the errors, for a forecast also by hour and day",
        ),
        Field("spikes", "For spiking networks: each layer's number of spikes and operations"),
    ]


def _plainly(experiment: Experiment, hello: Hello, floor: Floor | None) -> list[str]:
    privacy, sides = experiment.privacy, hello.holding.samples.keys()
    said = ["No recording, image, table row, file name or path is sent."]
    if "train" not in sides:
        said.append("This site only evaluates, so it sends no change to the model.")
    elif not privacy or experiment.server_adds_noise:
        said.append(
            "The server sees this site's own change to the model in every round, without noise. "
            "Such changes can reveal things about the data, and with few samples can allow some "
            "to be reconstructed. You must trust whoever runs the server."
        )
    if privacy and "train" in sides:
        budget = (
            f"ε = {privacy.epsilon:g}"
            if privacy.epsilon
            else f"a noise multiplier of {privacy.noise_multiplier:g}"
        )
        where = (
            "The server promises to add noise for"
            if experiment.server_adds_noise
            else "This device adds noise, and checks the accounting, for"
        )
        said.append(f"{where} {budget} at δ = {privacy.delta:g} in all, for each {privacy.unit}.")
    if floor:
        said.append("Under this site's privacy floor, no scores are sent.")
    elif experiment.keeps_scores:
        said.append("Scores have no noise, so none are sent. They are in this site's own report.")
    elif sides - {"train"} or not privacy:
        said.append(
            "The server sees this site's scores exactly, for any model that it sends. With few "
            "samples, scores can reveal single labels."
        )
    return [
        *said,
        "Other sites learn the names of the classes. One that does not fit is told this site's "
        "name, shapes and columns.",
        "Every other site receives the joint model, which this site's data has shaped."
        if "train" in sides
        else "Other sites receive none of this site's scores.",
    ]
