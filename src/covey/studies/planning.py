"""Check a sweep against its data before anything runs, and draw up its plan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from covey.api.inspecting import Inspection, inspect
from covey.errors import CoveyError, EmptyHoldoutError, listing, suggestion
from covey.experiment.data_settings import DataSettings
from covey.experiment.loading import Source, load
from covey.experiment.schema import Experiment
from covey.statistics import scores
from covey.statistics.metrics import metric_names
from covey.studies.fingerprints import fingerprints
from covey.studies.folder import FORMAT_VERSION
from covey.studies.grid import Cell, Values, check_size, chosen_keys, expand
from covey.studies.plan import Fold, Plan, Setting

_SHAPE_THE_LOSS = (
    "training.loss",
    "training.label_smoothing",
    "training.class_weights",
    "scaling.target",
)
# What is given from Python replaces these keys, so a grid over them would repeat one run.
_REPLACED = {
    "model": ("model.name", "model.factory", "model.hidden", "model.dropout"),
    "weights": ("model.weights",),
    "strategy": ("strategy",),
}


@dataclass(frozen=True)
class Request:
    """The arguments of `covey.sweep`. `samples` and `code` are those given from Python."""

    source: Source
    fixed: Values
    grid: dict[str, list[Any]]
    seeds: int
    folds: int | None
    leave_out: Sequence[str]
    compare: Sequence[str]
    choose: Sequence[str]
    metric: str | None
    goal: str | None
    samples: Values
    code: Values


def draw_up(request: Request) -> tuple[Plan, list[Cell]]:
    """The plan, and the cell behind each of its settings."""
    _check_options(request)
    grid = {key: values for key, values in request.grid.items() if key != "seed"}
    chosen = chosen_keys(list(grid), request.compare, request.choose)
    cells = expand(request.source, request.fixed, grid, _any_fold(request))
    check_size(len(cells) * request.seeds * (request.folds or 1))
    for cell in cells:
        _check_strategy(cell.experiment, request.code.get("strategy"))
    first = cells[0].experiment.seed
    wanted = request.grid.get("seed", range(first, first + request.seeds))
    seeds = list(dict.fromkeys(load({"seed": seed}).seed for seed in wanted))

    folds = _folds(request, cells[0], len(cells) * len(seeds))
    found = list(_survey(request, cells, folds))
    for inspection in found:
        _check_splits(inspection, request, chosen)
    metric, goal = _criterion(request, found[0], chosen)
    settings = [
        Setting(cell.values, cell.experiment.with_("fleet", workers=1).table()) for cell in cells
    ]
    prints = fingerprints(found, cells, request.code)
    plan = Plan(FORMAT_VERSION, list(grid), chosen, metric, goal, settings, folds, seeds, prints)
    return plan, cells


def _check_options(request: Request) -> None:
    if request.seeds < 1:
        raise CoveyError("--seeds must be 1 or more.")
    if request.folds is not None and request.folds < 2:
        raise CoveyError("--folds must be 2 or more.")
    if request.folds and request.leave_out:
        raise CoveyError("--folds and --leave-out both choose the test data. Keep one.")
    if "seed" in request.grid and (request.seeds > 1 or "seed" in request.fixed):
        raise CoveyError("The grid lists the seeds, so --seeds and --set seed have no effect.")
    for key in request.grid:
        if key.partition(".")[0] == "fleet":
            raise CoveyError(f"{key} cannot be in the grid: each run of a sweep has one core.")
        if key != "strategy.fraction" and (
            given := [name for name in request.code if key.startswith(_REPLACED.get(name, ()))]
        ):
            raise CoveyError(f"{key} has no effect with the {given[0]} that you passed. Keep one.")
    for key, taken in product([*request.fixed, *request.grid], _any_fold(request)):
        if f"{key}.".startswith(f"{taken}."):
            raise CoveyError(f"{key} is set by --folds or --leave-out. Remove it.")


def _check_strategy(experiment: Experiment, own: Any) -> None:
    """Refuse now what a run would refuse in its turn. Plain FedAvg is spared importing torch."""
    settings = experiment.strategy
    if experiment.privacy or settings.factory or settings.name not in (None, "fedavg"):
        from covey.federation import privacy
        from covey.strategies import named

        experiment, strategy = (experiment, own) if own else named.resolve(experiment)
        if experiment.privacy:
            privacy.resolve(experiment, strategy)


def _any_fold(request: Request) -> Values:
    """Overrides that have the form of a fold's, to check settings before the data is read."""
    if request.leave_out:
        return {"split.holdout": dict.fromkeys(request.leave_out, "any")}
    return {"split.folds": request.folds, "split.fold": 1} if request.folds else {}


def _folds(request: Request, cell: Cell, runs_in_each: int) -> list[Fold]:
    if not request.leave_out:
        count = request.folds or 0
        check_size(runs_in_each * max(count, 1))
        numbers = range(1, count + 1)
        folds = [Fold(f"fold {n}", {"split.folds": count, "split.fold": n}) for n in numbers]
        return folds or [Fold("", {})]
    fields = inspect(cell.source, set={"split.kind": "none"}, **request.samples).findings.fields
    for name in request.leave_out:
        if name not in fields:
            raise CoveyError(f"--leave-out: there is no field {name!r}. {suggestion(name, fields)}")
        if len(fields[name]) < 2:
            raise CoveyError(f"--leave-out: all the data has one {name}, so none can be left out.")
    held = {name: fields[name] for name in request.leave_out}
    check_size(math.prod(map(len, held.values())))
    folds = [
        Fold(", ".join(values), {"split.holdout": dict(zip(held, values, strict=True))})
        for values in product(*held.values())
    ]
    folds = [fold for fold in folds if len(held) == 1 or _exists(fold, cell, request)]
    check_size(runs_in_each * len(folds))
    return folds


def _exists(fold: Fold, cell: Cell, request: Request) -> bool:
    """Whether some data has all of a fold's values: not every person was in every room."""
    try:
        inspect(cell.source, set=fold.overrides, **request.samples)
    except EmptyHoldoutError:
        return False
    except CoveyError as error:
        raise CoveyError(f"Leaving out {fold.name}: {error}") from None
    return True


def _survey(request: Request, cells: list[Cell], folds: list[Fold]) -> Iterator[Inspection]:
    """Read the data once for each way in which the grid prepares it."""
    ways = {
        repr([getattr(cell.experiment, key) for key in DataSettings.model_fields]): cell
        for cell in cells
    }
    # A fold holds all the data, unless it leaves out what has only one of two fields.
    for cell, fold in product(ways.values(), folds if len(request.leave_out) > 1 else folds[:1]):
        yield inspect(cell.source, set=fold.overrides, **request.samples)


def _check_splits(found: Inspection, request: Request, chosen: list[str]) -> None:
    present = {split for held in found.clients.values() for split in held.samples}
    if request.folds and found.experiment.split.kind not in ("recording", "random"):
        raise CoveyError(
            "--folds needs split.kind: 'recording' if each row or recording stands alone, or "
            "'random'."
        )
    if "test" not in present:
        raise CoveyError("A sweep needs test data. Set split.kind, or use --leave-out.")
    if chosen and "validation" not in present:
        raise CoveyError(
            f"Choosing {listing(chosen)} needs validation data, and there is none. Raise "
            f"split.validation, or add --compare {chosen[0]}."
        )


def _criterion(
    request: Request, found: Inspection, chosen: list[str]
) -> tuple[str, Literal["max", "min"]]:
    own, classes = request.code.get("metrics", {}), found.classes
    known = [*metric_names(found.experiment, classes), *own]
    metric = request.metric or known[0]
    if metric not in known:
        raise CoveyError(f"--metric: these runs have no {metric!r}. {suggestion(metric, known)}")
    if metric == "loss" and (keys := [k for k in chosen if k.startswith(_SHAPE_THE_LOSS)]):
        raise CoveyError(f"{keys[0]} changes what the loss means. Choose by another --metric.")
    if request.goal not in ("max", "min") and (request.goal or metric in own):
        raise CoveyError(f"goal must be 'max' or 'min', for the metric {metric!r}.")
    lower = request.goal == "min" if request.goal else metric in scores.LOWER_IS_BETTER
    return metric, "min" if lower else "max"
