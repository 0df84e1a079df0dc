"""Read an experiment from a recipe, a file or a mapping, and apply overrides."""

import os
import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from covey import limits
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.image_settings import implied
from covey.experiment.overrides import override
from covey.experiment.schema import Experiment
from covey.experiment.section import BadKey
from covey.experiment.written import CODE, DECIMAL_COMMA, PATHS, parse, respelled
from covey.folders import locate

Source = str | os.PathLike[str] | Mapping[str, Any] | Experiment

RECIPES = Path(__file__).parent / "recipes"

_SAVING = [f"data.{key}" for key in ("encoding", "decimal", "dates", "sheet", "rename")]


def recipes() -> list[str]:
    """The names of the shipped recipes."""
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def recipe_text(name: str) -> str:
    """A recipe's commented experiment file."""
    if name not in recipes():
        raise CoveyError(f"There is no recipe {name!r}. {suggestion(name, recipes())}")
    return (RECIPES / f"{name}.toml").read_text("utf-8")


def load(source: Source, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Return a checked experiment with absolute paths.

    Paths in a file are relative to that file, and all others to the working directory.
    """
    table, origin, folder = _read(source)
    table = respelled(table)
    overrides = {key: respelled(value, key) for key, value in (overrides or {}).items()}
    _anchor(table, folder)
    override(table, {**implied(table, overrides), **overrides})
    _anchor(table, Path.cwd())
    try:
        return Experiment.model_validate(table)
    except ValidationError as error:
        key, fault = _explain(error)
        overridden = any(f"{name}.".startswith(f"{key}.") for name in overrides)
        prefix = f"{origin}: " if origin and not overridden else ""
        raise CoveyError(f"{prefix}{key} {fault}") from None


def for_other_files(experiment: Experiment, overrides: Mapping[str, Any]) -> Experiment:
    """A trained model's experiment, for files that were saved in another way than in training."""
    if others := overrides.keys() - set(_SAVING):
        raise CoveyError(f"{min(others)} is fixed by training. Only {listing(_SAVING)} can be set.")
    checked = load(experiment, overrides).data
    keys = (key.removeprefix("data.") for key in overrides)
    return experiment.with_("data", **{key: getattr(checked, key) for key in keys})


def _read(source: Source) -> tuple[dict[str, Any], str, Path]:
    if isinstance(source, Experiment):
        return source.table(), "", Path.cwd()
    if isinstance(source, Mapping):
        return deepcopy(dict(source)), "", Path.cwd()
    name, path = os.fspath(source), Path(source).expanduser()
    if name in recipes():
        return tomllib.loads(recipe_text(name)), name, Path.cwd()
    if not path.is_file():
        raise CoveyError(
            f"{name} is neither an experiment file nor a recipe. Recipes: {listing(recipes())}."
        )
    if path.stat().st_size > limits.EXPERIMENT_BYTES:
        most = limits.size(limits.EXPERIMENT_BYTES)
        raise CoveyError(f"{name} is over {most}, too large for an experiment file.")
    return parse(path.read_bytes(), name), name, path.absolute().parent


def _anchor(table: dict[str, Any], folder: Path) -> None:
    """Make paths absolute, so that the run folder's copy works from anywhere."""
    for dotted in PATHS + CODE:
        name, key = dotted.split(".")
        section = table.get(name)
        if not isinstance(section, dict) or not isinstance(section.get(key), str | os.PathLike):
            continue
        value = os.fspath(section[key])
        if dotted in PATHS or ".py:" in value:
            section[key] = os.path.normpath(locate(folder, os.path.expanduser(value)))  # noqa: PTH111


def _explain(error: ValidationError) -> tuple[str, str]:
    """The dotted key of the first fault, and what is wrong with it."""
    fault = error.errors()[0]
    where = [str(part) for part in fault["loc"][:2]]
    context = fault.get("ctx", {})
    if isinstance(cause := context.get("error"), BadKey):
        return ".".join([*where, str(cause.key)]), str(cause)
    if fault["type"] == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        advice = suggestion(fault["input"], choices)
    elif fault["type"] == "model_type":
        advice = f"It is a table: write [{where[0]}] and its keys below."
    elif isinstance(fault["input"], str) and re.fullmatch(r"-?\d+,\d+", fault["input"]):
        advice = DECIMAL_COMMA
    elif where == ["device"]:
        advice = "Choose from: auto, cpu, cuda, cuda:N."
    else:
        advice = fault["msg"].replace("Input", "It") + "."
    return ".".join(where), f"cannot be {fault['input']!r}. {advice}"
