"""One experiment on both sides: what the server offers, a device accepts, and the sites resolve."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import reduce
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

from covey.errors import CoveyError, listing
from covey.experiment.loading import load
from covey.experiment.schema import Experiment
from covey.experiment.section import Section
from covey.fleets.network.protocol import Terms
from covey.models.building import UserCode
from covey.runs.resuming import dotted
from covey.strategies import Strategy
from covey.text import plain_name

# What would make a device run code or fetch a file, and how its owner supplies it instead.
_OWNERS = {
    "model.factory": "--model FILE.py:FUNCTION",
    "strategy.factory": "--set strategy.factory=FILE.py:FUNCTION",
    "data.reader": "--set data.reader=FILE.py:FUNCTION",
    "detector.hub": "--set detector.hub=NAME",
    "detector.onnx": "--set detector.onnx=FILE",
    "loss": "loss=, in covey.join",
}
_SERVERS = ("device", "note", "fleet", "availability", "baselines", "partition", "attack")
_NEVER_SENT = (*_SERVERS, *_OWNERS, "data.path", "model.weights")
_LAYOUT = ("data", "series", "columns", "images", "blockage", "detector")
_OWNER_MAY_SET = (*_LAYOUT, "device", "fleet.workers", "model.factory", "strategy.factory")
# The tables that reading the files fills in; and of those, what gives a sample its meaning.
_RESOLVED = ("data", "signal", "columns", "series", "forecast", "images", "blockage", "split")
_MEANING = (
    "signal",
    "forecast",
    *(f"blockage.{key}" for key in ("window", "horizon", "inputs", "max_boxes", "beams", "pixels")),
    "data.order",
    "series.minutes",
    "images.size",
    "images.colour",
    "columns.features",
    "columns.task",
    "columns.categories",
)


def in_python(code: UserCode, strategy: Strategy | None) -> list[str]:
    """The code that was passed as objects, under the keys that a file would name it with."""
    given = {"model.factory": code.model, "strategy.factory": strategy, "loss": code.loss}
    return [key for key, it in given.items() if it is not None]


def offer(experiment: Experiment, from_python: Collection[str]) -> Terms:
    """The terms of an experiment. `from_python` names the code that was passed as objects."""
    table = stated(experiment)
    needs = [key for key in _OWNERS if key in from_python or _within(table, key)]
    for key in _NEVER_SENT:
        section, _, name = key.rpartition(".")
        (table.get(section, {}) if section else table).pop(name, None)
    _refuse_outside(experiment)
    return Terms(table, needs)


def accept(terms: Terms, own: Mapping[str, Any], from_python: Collection[str]) -> Experiment:
    """The experiment on a device: the server's terms, with the owner's paths and code."""
    if any(_within(terms.settings, key) for key in _NEVER_SENT):
        raise CoveyError("The server's experiment names code or paths, which only you may choose.")
    for key in own:
        if not _under(key, _OWNER_MAY_SET):
            raise CoveyError(
                f"{key} is the server's to set. A device may set: {listing(_OWNER_MAY_SET, 20)}."
            )
    for key, how in _OWNERS.items():
        given = key in from_python or any(_under(name, [key]) for name in own)
        if key in terms.needs and not given:
            what = key.removeprefix("data.").partition(".")[0]
            raise CoveyError(
                f"This experiment has a {what} of its own, and no server may supply one. "
                f"Get it from whoever invited you, and name it with {how}."
            )
        if given and key not in terms.needs and not key.startswith("detector"):
            raise CoveyError(f"This experiment uses Covey's own code, so {how} has no effect.")
    table = deepcopy(terms.settings)
    for key, value in own.items():  # not as overrides, which may drop what all sites share
        *parents, name = key.split(".")
        section = reduce(lambda it, part: it.setdefault(part, {}), parents, table)
        if not isinstance(section, dict):
            raise CoveyError(f"{key} is not a setting.")
        section[name] = value
    _refuse_outside(experiment := load(table), own)
    return experiment


def changes(old: Terms, new: Terms) -> dict[str, str]:
    """Each setting that differs, with how."""
    before, now = (dict(dotted(it.settings | {"own code": it.needs})) for it in (old, new))
    return {
        key: f"{key} was {before.get(key, 'unset')!r} and is now {now.get(key, 'unset')!r}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    }


def resolved(before: Experiment, after: Experiment) -> dict[str, dict[str, Any]]:
    """What a device tells the server: what reading its files filled in, and what samples mean."""
    old, new = before.table(), after.table()
    return {
        section: {
            key: value
            for key, value in new[section].items()
            if value != old.get(section, {}).get(key) or _under(f"{section}.{key}", _MEANING)
        }
        for section in _RESOLVED
        if section in new
    }


def check_alike(sites: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse two sites whose samples would mean different things."""
    (one, first), (other, second) = ((name, dict(dotted({**it}))) for name, it in sites.items())
    for key in {**first, **second}:
        if _under(key, _MEANING) and _plain(key, first.get(key)) != _plain(key, second.get(key)):
            raise CoveyError(
                f"{key} is {second.get(key)!r} at {other!r}, but {first.get(key)!r} at {one!r}. "
                f"State {key} in the experiment, or map a site's columns with data.rename."
            )


def adopt(experiment: Experiment, settings: Mapping[str, Mapping[str, Any]]) -> Experiment:
    """The server's experiment, with the gaps in its data settings filled from a device's."""
    table = stated(experiment)
    for section in settings.keys() & set(_RESOLVED):
        found = {k: v for k, v in settings[section].items() if f"{section}.{k}" not in _NEVER_SENT}
        before = getattr(experiment, section)
        own = {k: v for k, v in table.get(section, {}).items() if k in before.model_fields_set}
        table[section] = found | own
    if table.get("columns", {}).get("features"):
        table["columns"].pop("ignore", None)
    if table.get("split", {}).get("kind") in ("none", "given", "holdout"):
        table["split"].pop("test", None)
    try:
        adopted = Experiment.model_validate(table)
    except ValidationError:
        raise CoveyError("Its data settings do not fit the experiment.") from None
    _refuse_outside(adopted)
    return adopted


def stated(experiment: Experiment) -> dict[str, Any]:
    """The settings, less the defaults of a split, which mean something only once stated."""
    table, given = experiment.table(), experiment.split.model_fields_set
    return table | {"split": {k: v for k, v in table.get("split", {}).items() if k in given}}


def _plain(key: str, value: Any) -> Any:
    """Columns are matched as the table reader matches them, whatever their case."""
    return (
        [*map(plain_name, map(str, value))]
        if key in ("columns.features", "data.order") and isinstance(value, list)
        else value
    )


def _under(key: str, places: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{place}.") for place in places)


def _within(table: dict[str, Any], place: str) -> bool:
    return any(_under(key, [place]) for key, _ in dotted(table))


def _refuse_outside(experiment: Experiment, own: Collection[str] = ()) -> None:
    """No path, but the owner's own, may lead out of the folder that the device's owner names."""
    sections = ((name, it) for name, it in experiment if isinstance(it, Section))
    for key, path in ((f"{name}.{key}", it) for name, section in sections for key, it in section):
        if isinstance(path, Path) and key not in (*own, *_NEVER_SENT):
            anywhere = PureWindowsPath(path)  # which knows both kinds of slash, and drives
            if anywhere.anchor or ".." in anywhere.parts or str(path).startswith("~"):
                raise CoveyError(
                    f"{key} is {str(path)!r}, which leads outside a device's data folder. Name a "
                    "file within it."
                )
