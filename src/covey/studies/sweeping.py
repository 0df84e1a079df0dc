"""Start a sweep."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from covey.api.result import FilePath
from covey.api.running import out_folder
from covey.errors import CoveyError
from covey.experiment.loading import Source
from covey.files import stored
from covey.fleets import processes
from covey.fleets.channel import Frames
from covey.studies import spreading
from covey.studies.folder import SweepFolder
from covey.studies.grid import Cell, plain
from covey.studies.plan import Plan
from covey.studies.planning import Request, draw_up
from covey.studies.pool import pack_shared, run_jobs
from covey.studies.summary import FINISHED, Row, outcome

if TYPE_CHECKING:
    from covey.models.building import ModelSource, OnBatch
    from covey.models.state import Tensors
    from covey.strategies import Strategy

log = logging.getLogger("covey")

_ALIKE = 40  # notices are the same one if they begin with so many like characters, numbers aside


@dataclass(frozen=True)
class SweepProgress:
    """What `on_progress` is given: at the start, after each round and after each run.

    Attributes:
        ended: How many of the `runs` have ended, those before a resume included.
        work: The same, plus the share done of each run in flight.
        run: If a run has just ended, its entry in the summary's `runs`.
    """

    ended: int
    runs: int
    work: float
    metric: str
    run: Row | None = None


class Sweep:
    """A sweep that has a report. `covey.Sweep(folder)` opens an earlier one.

    Attributes:
        summary: The content of `summary.json`.
        results: For each value of the compared keys, the test scores of the settings chosen.
        runs: Each run's values, fold, seed, status and scores.
    """

    def __init__(self, path: FilePath) -> None:
        folder = SweepFolder(path)
        folder.plan()  # refuses what is no sweep, and a later format
        self.path, self.report = folder.path, folder.path / "report.html"
        if not (file := self.path / "summary.json").exists():
            raise CoveyError(f"The sweep in {self.path} has not ended. Resume it first.")
        with stored(file, "Write it again with covey report.") as text:
            self.summary: Row = json.loads(text)
            self.results: list[Row] = self.summary["results"]
            self.runs: list[Row] = self.summary["runs"]

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r}, runs={self.summary['counts']})"


def sweep(
    experiment: Source | None = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 1,
    folds: int | None = None,
    leave_out: str | Sequence[str] = (),
    compare: str | Sequence[str] = (),
    choose: str | Sequence[str] = (),
    metric: str | None = None,
    goal: str | None = None,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
    model: ModelSource | None = None,
    weights: Tensors | FilePath | None = None,
    loss: OnBatch | None = None,
    metrics: Mapping[str, OnBatch] | None = None,
    strategy: Strategy | None = None,
    set: Mapping[str, Any] | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    on_progress: Callable[[SweepProgress], object] | None = None,
) -> Sweep:
    """Run a grid of settings over folds and seeds on all cores, and write one report.

    The arguments that are not listed here are those of `covey.run`.

    Args:
        grid: The values of each dotted key, such as `{"training.lr": [0.01, 0.1]}`.
        seeds: How many, counting up from the experiment's.
        folds: Cross-validate over so many parts of the data.
        leave_out: A field, to test on each of its values in turn; or several, for each combination.
        compare: Keys to report value by value, which would otherwise be chosen among.
        choose: Keys to choose among, which would otherwise be compared, such as `strategy.name`.
        metric: The validation score to choose by; by default `accuracy` or `mae`.
        goal: `max` or `min`; needed for your own metric.
        on_progress: Called with a `SweepProgress`.

    Raises:
        CoveyError: For bad input, or if no run finished. One failed run does not end a sweep.
    """
    folder = SweepFolder(out_folder(out, resume, experiment, "sweep"))
    folder.check_free(resume)
    fixed = dict(set or {})
    if isinstance(data, str | os.PathLike):
        fixed["data.path"], data = os.fspath(data), None
    if isinstance(weights, str | os.PathLike):
        fixed["model.weights"], weights = os.fspath(weights), None
    samples = _given(data=data, validation=validation, test=test)
    code = _given(model=model, weights=weights, loss=loss, metrics=metrics, strategy=strategy)
    lists = [[it] if isinstance(it, str) else list(it) for it in (leave_out, compare, choose)]
    request = Request(
        source={} if experiment is None else experiment,
        fixed=fixed,
        grid=plain(grid or {}),
        seeds=seeds,
        folds=folds,
        leave_out=list(dict.fromkeys(lists[0])),
        compare=lists[1],
        choose=lists[2],
        metric=metric,
        goal=goal,
        samples=samples,
        code=code,
    )
    plan, cells = draw_up(request)
    if cells[0].experiment.fleet.kind == "flower":
        raise CoveyError("A sweep simulates. Set fleet.kind to 'local' or 'ray'.")
    shared = pack_shared(samples | code)
    with folder.opened(plan, resume):
        (folder.path / "summary.json").unlink(missing_ok=True)
        _run_the_rest(folder, plan, cells, shared, on_progress or (lambda _: None))

        from covey.studies.page import write_report

        write_report(folder)
    result = Sweep(folder.path)
    if not result.summary["counts"][FINISHED]:
        first = result.runs[0]
        raise CoveyError(f"No run finished. The first {first['status']}: {first['reason']}")
    return result


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _run_the_rest(
    folder: SweepFolder,
    plan: Plan,
    cells: list[Cell],
    shared: Frames,
    on_progress: Callable[[SweepProgress], object],
) -> None:
    trials = plan.trials()
    rest = [trial for trial in trials if not folder.ended(trial)]
    jobs = [
        {
            "experiment": cells[trial.setting].source,
            "set": {**trial.fold.overrides, "seed": trial.seed, "fleet.workers": 1},
            "out": folder.run(trial).path,
            "resume": True,
        }
        for trial in rest
    ]
    ended, shares, shown = len(trials) - len(rest), dict[int, float](), []
    on_progress(SweepProgress(ended, len(trials), ended, plan.metric))
    fleet = cells[0].experiment.fleet
    if fleet.kind == "ray":
        events = spreading.run_jobs(jobs, shared, fleet)
    else:
        events = run_jobs(jobs, shared, fleet.workers or processes.cores())
    with closing(events):
        for position, kind, content in events:
            trial, run = rest[position], None
            if kind == "notice":
                if (gist := re.sub(r"\d+", "", content)[:_ALIKE]) not in shown:
                    shown.append(gist)
                    log.warning("%s (First seen in run %s.)", content, trial.name)
                continue
            if kind == "round":
                shares[position] = content
            else:
                folder.write_failure(trial, content)
                shares.pop(position, None)
                ended, run = ended + 1, outcome(folder, plan, trial)
            work = ended + sum(shares.values())
            on_progress(SweepProgress(ended, len(trials), work, plan.metric, run))
