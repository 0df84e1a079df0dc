"""The settings of an adaptation, and of training from scratch beside it."""

from collections.abc import Mapping
from typing import Any

from covey.api.result import Result
from covey.errors import CoveyError, suggestion
from covey.experiment.loading import load
from covey.experiment.safeguards import Baselines
from covey.experiment.schema import Experiment, Stop
from covey.experiment.split_settings import Partition, Split
from covey.fleets.processes import cores
from covey.runs.resuming import dotted
from covey.studies.adaptation.newcomers import LINK, NODE, Scheme, fields_of

ROUNDS = 10
LR_SHARE = 0.5
VALIDATION = 0.25

_SCHEMES: dict[str, Scheme] = {"alone": "alone", "federated": "federated", "both": "both"}
_OF_LINKS: dict[str, Scheme] = {"receiver": "alone", "transmitter": "federated", "complete": "both"}

# The model, and what its inputs and outputs mean, carry over from the run.
_FREE = ("seed", "rounds", "device", "note", "training", "strategy", "stop", "fleet", "compression")
_ALSO_FREE = ("model.frozen", "model.dropout", "evaluation.every", "split.validation", "data.cache")


def check_adaptable(run: Result) -> None:
    """Refuse a run that cannot be continued soundly."""
    for unfit, reason in (
        (run.experiment.privacy, "it is private, and more training would void its guarantee"),
        (run.summary["status"] == "diverged", "it diverged"),
        (run.summary["model"] != "global", "each client has its own model, and a new one has none"),
        (run.experiment.data.format == "table", "only recordings and ready samples can be"),
    ):
        if unfit:
            raise CoveyError(f"{run.path} cannot be adapted: {reason}.")


def scheme_and_new(
    name: str, new: Mapping[str, Any] | None, experiment: Experiment
) -> tuple[Scheme, dict[str, list[str]]]:
    """The scheme under its plain name, and the new data's field values as text."""
    if name not in _SCHEMES | _OF_LINKS:
        raise CoveyError(f"--scheme cannot be {name!r}. {suggestion(name, _SCHEMES | _OF_LINKS)}")
    values = {
        key: [*map(str, value if isinstance(value, list | tuple) else [value])]
        for key, value in (new or {}).items()
    }
    if name in _SCHEMES:
        return _SCHEMES[name], values
    if not set(LINK) <= set(fields_of(experiment)) or experiment.data.client != ["rx"]:
        raise CoveyError(
            f"--scheme {name} needs {{tx}} and {{rx}} in data.pattern, and data.client = ['rx']. "
            f"Here, use --scheme {_OF_LINKS[name]}."
        )
    return _OF_LINKS[name], {NODE if key in LINK else key: it for key, it in values.items()}


def overrides_of(
    changes: Mapping[str, Any] | None, target: float | None, rounds: int | None
) -> dict[str, Any]:
    """The user's changes, with the options that stand for settings."""
    overrides = dict(changes or {})
    for option, key, value in (("target", "stop.target", target), ("rounds", "rounds", rounds)):
        if value is not None:
            if key in overrides:
                raise CoveyError(f"--{option} and --set {key} say the same thing. Keep one.")
            overrides[key] = value
    return overrides


def to_adapt(run: Result, first: Experiment, overrides: Mapping[str, Any]) -> Experiment:
    """The run's settings with a short budget and a lower rate, and then the user's changes."""
    for key, _ in dotted(dict(overrides)):
        free = key.split(".")[0] in _FREE or key in _ALSO_FREE
        if not free or key.startswith("training.class_weights"):
            raise CoveyError(f"--set {key}: an adaptation keeps the run's own. Start a new run.")
    plain = (
        _plain(run.experiment).model_copy(update={"rounds": ROUNDS}).with_("model", weights=None)
    )
    plain = plain.with_("training", lr=first.training.lr * LR_SHARE, decay_rounds=None)
    if threshold := run.summary.get("threshold"):  # too few new recordings to choose it anew
        plain = plain.with_("evaluation", threshold=threshold["value"])
    experiment = load(plain, overrides).fill("fleet", workers=cores())
    # New data is scarce, so none is spent on validation without need.
    return experiment.fill("split", validation=VALIDATION if validates(experiment) else 0.0)


def from_scratch(adapting: Experiment, first: Experiment) -> Experiment:
    """The first run's way of training, with the adaptation's data and stopping rule."""
    shared = ("seed", "device", "data", "split", "evaluation", "stop", "compression")
    same = {key: getattr(adapting, key) for key in shared}
    rounds = max(first.rounds, adapting.rounds) if adapting.stop.active else first.rounds
    scratch = _plain(first).model_copy(update=same | {"rounds": rounds})
    scratch = scratch.with_("model", factory=adapting.model.factory)
    return scratch.with_("fleet", workers=adapting.fleet.workers)


def validates(experiment: Experiment) -> bool:
    """Whether anything is chosen on validation data."""
    stop, searches = experiment.stop, experiment.strategy.z == "search"
    stops = stop.active and stop.on == "validation"
    return stops or searches or experiment.evaluation.chooses_threshold


def _plain(experiment: Experiment) -> Experiment:
    """Without what was about the old clients, the old split or the old machine."""
    cleared = {
        "split": Split(kind="given"),
        "partition": Partition(),
        "stop": Stop(),
        "attack": None,
        "baselines": Baselines(),
        "device": "auto",
    }
    return experiment.model_copy(update=cleared).with_("fleet", joins={}, workers=None)
