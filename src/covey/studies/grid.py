"""Turn a grid of values into checked experiments, and say which keys may be chosen among."""

import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from covey import limits
from covey.errors import CoveyError, suggestion
from covey.experiment.loading import Source, load
from covey.experiment.nesting import parse_toml
from covey.experiment.overrides import parse_override
from covey.experiment.schema import Experiment

Values = dict[str, Any]

# Any other key changes the validation data, or is a condition that no one would choose, such as
# an attack. A key that is new to the schema is therefore compared until it is listed here.
_TUNABLE = ("rounds", "model", "training", "strategy", "scaling", "stop", "privacy.clip")
_METHODS = ("model.name", "model.factory", "strategy.name", "strategy.factory", "strategy.fraction")
_OPTIONAL = ("privacy", "attack")


@dataclass(frozen=True)
class Cell:
    """One setting of the grid. `values` has only the keys that have an effect in it."""

    values: Values
    experiment: Experiment

    @property
    def source(self) -> Values:
        """The settings without their defaults, since some keys are refused only when stated."""
        return self.experiment.model_dump(mode="json", exclude_unset=True)


def parse_grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read `KEY=[VALUE,...]` or `KEY=VALUE,...`. The word `unset` stands for no value.

    >>> parse_grid(["strategy.name=[fedavg,fedprox]", "stop.patience=unset,3"])
    {'strategy.name': ['fedavg', 'fedprox'], 'stop.patience': [None, 3]}
    """
    grid: dict[str, list[Any]] = {}
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        if key in grid:
            raise CoveyError(f"--grid {key} is given twice. List all its values in one.")
        if not (key and (values := _parse_values(key, listed))):
            raise CoveyError(
                f"--grid {text[:80]}: write KEY=VALUE,VALUE such as training.lr=0.01,0.1, or a "
                "TOML list in single quotes, such as 'model.hidden=[[50],[50,50]]'."
            )
        grid[key] = [None if value == "unset" else value for value in values]
    return grid


def _parse_values(key: str, listed: str) -> list[Any]:
    for text in (listed, f"[{listed}]"):
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            if isinstance(values := parse_toml(f"values = {text}")["values"], list):
                return values
    words = [word.strip() for word in re.sub(r"^\[(.*)\]$", r"\1", listed).split(",")]
    if not all(words) or re.search(r"""[][{}"']""", "".join(words)):
        return []
    return [parse_override(f"{key}={word}")[1] for word in words]


def plain(grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    """A grid from Python as JSON holds it, so that ranges, arrays and paths serve as values."""
    lists = {}
    for key, values in grid.items():
        listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        lists[key] = list(values) if listed else []
        if not lists[key]:
            raise CoveyError(f"The grid needs a list of one or more values for {key}.")
    return json.loads(
        json.dumps(lists, default=lambda it: it.tolist() if hasattr(it, "tolist") else str(it))
    )


def check_size(runs: int) -> None:
    """Refuse a sweep that is more likely a slip than a plan."""
    if runs > limits.SWEEP_RUNS:
        raise CoveyError(
            f"That is {runs:,} runs, past the limit of {limits.SWEEP_RUNS:,}. Use fewer values, "
            "seeds or "
            "folds."
        )


def expand(
    source: Source, fixed: Values, grid: Mapping[str, list[Any]], split: Values
) -> list[Cell]:
    """Every distinct experiment of the grid. `split` holds the overrides of a fold.

    A key of `fixed` or `grid` is left out of the cells in which it has no effect. It is an error
    only if that is all of them.
    """
    if twice := fixed.keys() & grid.keys():
        raise CoveyError(f"{min(twice)} is both set and in the grid. Keep one.")
    check_size(math.prod(map(len, grid.values())))
    cells: dict[str, Cell] = {}
    refusals: dict[str, CoveyError] = {}
    used: set[str] = set()
    for combination in product(*grid.values()):
        given = fixed | dict(zip(grid, combination, strict=True))
        experiment, idle = _load(source, given, split)
        refusals |= idle
        used |= given.keys() - idle.keys()
        values = {key: given[key] for key in grid if key not in idle}
        cells.setdefault(repr(experiment.table()), Cell(values, experiment))
    if unused := refusals.keys() - used:
        raise refusals[min(unused)]
    return list(cells.values())


def _load(source: Source, given: Values, split: Values) -> tuple[Experiment, dict[str, CoveyError]]:
    """The experiment, and why each key that it leaves out has no effect.

    The schema's refusals say which those are, so that its rules need not be repeated here.
    """
    idle: dict[str, CoveyError] = {}
    while True:
        try:
            return load(source, given | split), idle
        except CoveyError as error:
            table = next((name for name in _OPTIONAL if f"{name}." in str(error)), "")
            unset = [key for key in given if given[key] is None and key.startswith(f"{table}.")]
            named = re.search(r"(\S+) has no effect", str(error))
            if unset and not named:
                # With no budget there is no privacy, and with no attackers no attack.
                inside = [key for key in given if _within(key, table)]
                why = CoveyError(f"[{table}] has no effect while {unset[0]} is unset.")
                idle |= {key: why for key in inside if key != unset[0]}
                given = {key: given[key] for key in given if key not in inside} | {table: None}
                continue
            if not (keys := [key for key in given if named and _within(key, named[1])]):
                raise
            idle |= dict.fromkeys(keys, error)
            given = {key: given[key] for key in given if key not in keys}


def chosen_keys(keys: Sequence[str], compare: Sequence[str], choose: Sequence[str]) -> list[str]:
    """The keys whose value is chosen on validation scores. The others are compared."""
    for option, named in (("--compare", compare), ("--choose", choose)):
        for key in named:
            if key not in keys:
                advice = suggestion(key, keys) if keys else "Add it with --grid."
                raise CoveyError(f"{option} {key}: that is not a key of the grid. {advice}")
    tunable = [key for key in keys if any(_within(key, name) for name in _TUNABLE)]
    for key in choose:
        if key in compare:
            raise CoveyError(f"{key} cannot be both compared and chosen. Keep one.")
        if key not in tunable:
            raise CoveyError(
                f"--choose {key}: it changes the validation data or the problem, so its values can "
                "only be compared."
            )
    methods = [key for key in keys if any(_within(name, key) for name in _METHODS)]
    return [key for key in tunable if key in choose or key not in [*compare, *methods]]


def _within(key: str, table: str) -> bool:
    return f"{key}.".startswith(f"{table}.")
