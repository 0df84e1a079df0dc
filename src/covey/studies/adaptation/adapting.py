"""Continue a finished run on new data, and measure what that gained, forgot and cost."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.api import notices
from covey.api.result import FilePath, OnRound, Result
from covey.api.running import out_folder
from covey.api.simulation import Simulation
from covey.data.loading import Loaded
from covey.errors import CoveyError, DivergedError
from covey.experiment.schema import Experiment
from covey.inference.predictor import Predictor
from covey.models.building import UserCode
from covey.randomness import derive
from covey.runs import resuming
from covey.runs.folder import RunFolder
from covey.runs.report.page import write_report
from covey.studies.adaptation import measuring, newcomers, rows, settings
from covey.studies.adaptation.history import History, Old
from covey.studies.adaptation.newcomers import Step

if TYPE_CHECKING:
    from covey.models.building import ModelSource, OnBatch
    from covey.strategies import Strategy


def adapt(
    run: FilePath | Result,
    *,
    data: Any = None,
    new: Mapping[str, Any] | None = None,
    scheme: str = "both",
    fraction: float = 0.5,
    replay: float | None = None,
    target: float | None = None,
    rounds: int | None = None,
    scratch: bool = True,
    old_data: Any = None,
    old_validation: Any = None,
    old_test: Any = None,
    model: ModelSource | None = None,
    loss: OnBatch | None = None,
    metrics: Mapping[str, OnBatch] | None = None,
    strategy: Strategy | None = None,
    set: Mapping[str, Any] | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    on_round: OnRound | None = None,
) -> Result:
    """Continue a finished run on a new location or client, in a new run folder.

    The figures are in the result's `summary["adaptation"]`. Arguments that are not listed are
    those of `covey.run`.

    Args:
        data: Where the new data is, or its clients. By default, the run's own folder of data.
        new: The field values of the new data, such as `{"room": "attic"}`. By default, what the
            run held out; or with `data`, all that it never saw.
        scheme: Who trains: the new clients `alone`, the old ones (`federated`), or `both`. For
            links, also `receiver`, `transmitter` and `complete`.
        fraction: The share of the new recordings to adapt on. The rest is the test set.
        replay: The share of their old training data that old clients go on using; all by default.
        target: Stop at this validation score.
        rounds: The budget.
        scratch: Also train from scratch on the same data, to compare.
        old_data: Where the run's data is now, or the clients that it was given from Python.
        old_validation: The `validation` that it was given.
        old_test: The `test` that it was given.
    """
    if isinstance(run, Result):
        model = run._source if model is None else model
        run = run.path
    earlier = Result(run)
    settings.check_adaptable(earlier)
    folder, history = _free_folder(earlier, out, resume), History.of(earlier)
    first, overrides = history.experiment, settings.overrides_of(set, target, rounds)
    experiment = settings.to_adapt(earlier, first, overrides)
    if folder.started:
        if "fleet.workers" not in overrides:
            experiment = experiment.with_("fleet", workers=None)
        experiment = resuming.inherit(experiment, folder.experiment())
    _check_code(earlier, experiment, loss, strategy)
    before, threads = Predictor(earlier.path, model), experiment.fleet.workers or 1

    moved = _path(old_data)
    step = _step(earlier, experiment, data, moved, new, scheme, fraction)
    replay = _replay(replay, step)
    given = {"train": None if moved else old_data, "validation": old_validation, "test": old_test}
    given = {split: value for split, value in given.items() if value is not None}
    old = history.recall(moved, given, threads)
    if old is None and replay:
        raise CoveyError(
            "The run's own data is out of reach. Say where it is with --old-data, or adapt "
            "without it, with --scheme alone or --replay 0."
        )
    old = old or Old({}, {})
    if data is None and given:
        step, data = replace(step, data=None), old_data
    elif data is None and step.data is None:
        raise CoveyError("The run's data came from Python. Give the new data with --data.")
    groups, findings = newcomers.read(first, step, data, threads)
    fresh = newcomers.cut(groups, step, history.trained, old.seen(step))
    notices.mention_files(findings)

    replayed = _replayed(old, replay, experiment.seed)
    repeats = _repeats(replayed, fresh)
    clients = rows.gather(
        rows.parts_of(replayed, "train")
        + [(c, s, rows.repeated(it, repeats)) for c, s, it in rows.parts_of(fresh, "train")]
        + rows.parts_of(fresh, "validation", "test")
    )
    experiment = experiment.with_("data", path=step.data)
    loaded = Loaded(experiment, dict(clients), findings, _describe(fresh))
    code, weights = UserCode(model, loss, metrics or {}), before.network.tensors()
    simulation = Simulation(loaded, code, weights, strategy, True, earlier.facts.problem)
    summary = simulation.run(folder, resume, on_round)

    with folder.locked():
        history.then(step, fresh).save(folder)
        after, untrained = Predictor(folder.path, model), old.apart_from(fresh).untrained()
        summary["adaptation"] = figures = {
            "run": earlier.path.name,
            **{key: getattr(step, key) for key in ("new", "scheme", "fraction")},
            "replay": replay,
            "repeats": repeats,
            "trained_on": {"new": rows.count(fresh, "train"), "old": rows.count(replayed, "train")},
            "new_data": measuring.change(before, after, rows.gather(rows.parts_of(fresh, "test"))),
            "old_data": measuring.change(before, after, untrained),
            "old_splits": {it: rows.count(untrained, it) for it in ("validation", "test")},
            "old_in_reach": bool(old.clients),
            "old_optimistic": first.split.kind == "random",
            "old_tuned": settings.validates(first),
            "cost": {"adapted": measuring.cost(folder)},
        }
        if scratch:
            anew = replace(
                loaded, experiment=settings.from_scratch(experiment, first), clients=clients
            )
            figures["cost"]["scratch"] = _from_scratch(
                Simulation(anew, code, None, strategy), folder
            )
        folder.write_summary(summary)
        write_report(folder)
    return Result(folder.path, model)


def _path(data: Any) -> Path | None:
    return Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None


def _free_folder(earlier: Result, out: FilePath | None, resume: bool) -> RunFolder:
    folder = RunFolder(out_folder(out, resume, "adapted", "adaptation"))
    if folder.path.resolve().is_relative_to(earlier.path.resolve()):
        raise CoveyError(
            f"The earlier run is never changed. Choose an --out outside {earlier.path}."
        )
    folder.check_free(resume)
    return folder


def _check_code(
    earlier: Result, experiment: Experiment, loss: OnBatch | None, strategy: Strategy | None
) -> None:
    """Without the code that the run was given, training would quietly fall back to defaults."""
    for key, known in (
        ("loss", loss or experiment.training.loss),
        ("strategy", strategy or experiment.strategy.name or experiment.strategy.factory),
    ):
        if key in earlier.facts.code and not known:
            raise CoveyError(f"The run had its own {key} from Python. Give it again, with {key}=.")


def _step(
    earlier: Result,
    experiment: Experiment,
    data: Any,
    moved: Path | None,
    new: Mapping[str, Any] | None,
    scheme: str,
    fraction: float,
) -> Step:
    if not 0 < fraction <= 1:
        raise CoveyError(f"--fraction cannot be {fraction:g}. It must be above 0, and at most 1.")
    if not new and data is None and not (new := earlier.experiment.split.holdout):
        raise CoveyError("The run held nothing out. Say what is new, with --data or --new.")
    plain, values = settings.scheme_and_new(scheme, new, earlier.experiment)
    path = moved or earlier.experiment.data.path if data is None else _path(data)
    return Step(path, values, plain, fraction, experiment.split.validation or 0, experiment.seed)


def _replay(share: float | None, step: Step) -> float:
    if share is None:
        return float(step.scheme != "alone")
    if step.scheme == "alone":
        raise CoveyError("--replay has no effect in this scheme, which uses only the new data.")
    if not 0 <= share <= 1:
        raise CoveyError(f"--replay cannot be {share:g}. It must be from 0 to 1.")
    return share


def _replayed(old: Old, share: float, seed: int) -> rows.Clients:
    parts = [(name, samples) for name, _, samples in rows.parts_of(old.clients, "train")]
    masks = rows.draw(parts, share, derive(seed, "replay"))
    pairs = zip(parts, masks, strict=True)
    return rows.gather((name, "train", it.select(np.flatnonzero(at))) for (name, it), at in pairs)


def _repeats(replayed: rows.Clients, fresh: rows.Clients) -> int:
    """How often an epoch meets each new sample, so that the old data does not drown the new."""
    old, new = (sum(len(p[2]) for p in rows.parts_of(it, "train")) for it in (replayed, fresh))
    return max(1, round(old / new))


def _describe(fresh: rows.Clients) -> str:
    """How the test set was chosen."""
    whole = all(it.recording is not None for data in fresh.values() for it in data.values())
    used, tested = rows.count(fresh, "train", "validation"), rows.count(fresh, "test")
    noun = "recordings" if whole else "rows"
    if not tested:
        return f"All {used:,} new {noun} were used, so this run cannot say how it does on them."
    caveat = "" if whole else " If rows overlap, this is optimistic: add a `recording` array."
    return (
        f"Of {used + tested:,} new {noun}, {used:,} were drawn to adapt on, whole and in "
        f"proportion to their classes. The other {tested:,} are the test set.{caveat}"
    )


def _from_scratch(simulation: Simulation, folder: RunFolder) -> dict[str, Any]:
    notices.log.warning("Training from scratch, to compare.")
    own = RunFolder(folder.path / "scratch")
    with suppress(DivergedError):  # its summary says so
        simulation.run(own, resume=True)
    return measuring.cost(own)
