"""Start a run."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from datetime import datetime
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.api import notices
from covey.api.inspecting import settings_and_data
from covey.api.result import FilePath, OnRound, Result
from covey.data.loading import load_clients
from covey.data.simulator.home import write_captures
from covey.errors import CoveyError
from covey.experiment.loading import Source
from covey.fleets import cluster, processes
from covey.runs import resuming
from covey.runs.folder import RunFolder
from covey.startup import sparing_imports

if TYPE_CHECKING:
    from covey.models.building import ModelSource, OnBatch
    from covey.models.state import Tensors
    from covey.strategies import Strategy


_STARTED_EARLY = 3  # workers, before it is known how many clients there are for them


@sparing_imports()
def run(
    experiment: Source | None = None,
    *,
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
    on_round: OnRound | None = None,
) -> Result:
    """Train a model across simulated clients, and write a run folder with a report.

    Args:
        experiment: A recipe's name, an experiment file, or the same settings as a dict.
        data: A folder; or the clients, as a dict by name or a list. A client is `(x, y)`, a dict
            of arrays with the target under `y` or `label`, or a `Dataset` of either.
        validation: Like `data`, or one set of samples.
        test: Likewise.
        model: An `nn.Module`, which is copied, or a function of no arguments that makes one.
        weights: A `state_dict` to start from, or a file of one.
        loss: `loss(output, y)`, the mean over a batch. Classes arrive as indices.
        metrics: By name, `metric(output, y)`: a value for each sample, or their mean.
        strategy: In place of `strategy.name`.
        set: Overrides by dotted key, such as `{"training.lr": 0.1}`.
        out: The run folder; by default a new one under `runs/`.
        resume: Continue the run in `out`, or start it if there is none yet.
        on_round: Called with a `Progress` after each round. Returning `True` ends the run.

    Raises:
        CoveyError: For bad input, a client's exception, or training that diverged.
    """
    if isinstance(weights, str | os.PathLike):
        set, weights = {**(set or {}), "model.weights": weights}, None
    settings, given = settings_and_data(experiment, set, data, validation, test)
    folder = RunFolder(out_folder(out, resume, experiment, "run"))
    folder.check_free(resume)
    if settings.fleet.kind == "flower":
        passed = {
            "data": given,
            "model": model,
            "weights": weights,
            "loss": loss,
            "metrics": metrics,
            "strategy": strategy,
        }
        flower = import_module("covey.devices.flower.app")  # which builds on this package
        flower.submit(experiment, set or {}, folder, resume, [k for k, it in passed.items() if it])
        return Result(folder.path)
    if folder.started:
        folder.facts()  # refuses a later format
        settings = resuming.inherit(settings, folder.experiment())
    if settings.fleet.kind == "ray":
        workers, threads = (
            settings.fleet.workers or cluster.places(settings.fleet),
            processes.cores(),
        )
    else:
        workers = threads = settings.fleet.workers or processes.cores()
        processes.warm_up(min(workers - 1, _STARTED_EARLY))
    loaded = load_clients(settings.fill("fleet", workers=workers), given, threads)

    notices.mention_files(loaded.findings)

    from covey.api.simulation import Simulation
    from covey.models.building import UserCode

    import_module("covey.runs.report.page")  # now, while the workers are still starting
    code = UserCode(model, loss, metrics or {})
    Simulation(loaded, code, weights, strategy).run(folder, resume, on_round)
    return Result(folder.path, model)


def demo(out: FilePath | None = None, on_round: OnRound | None = None) -> Result:
    """Simulate a small home's Wi-Fi captures, and train the `csi-activity` recipe on them.

    The captures are kept in the run folder, under `captures/`.
    """
    folder = RunFolder(out_folder(out, False, "demo", "run"))
    folder.check_free(resume=False)
    overrides = {
        "note": "The data is simulated. These scores say nothing about real homes.",
        "data.cache": False,
    }
    processes.warm_up(min(processes.cores() - 1, _STARTED_EARLY))
    with tempfile.TemporaryDirectory() as scratch:
        write_captures(Path(scratch))
        result = run(
            "csi-activity", data=scratch, set=overrides, out=folder.path, on_round=on_round
        )
        shutil.copytree(scratch, result.path / "captures")
    folder.write_experiment(result.experiment.with_("data", path=result.path / "captures"))
    return Result(folder.path)


def out_folder(out: FilePath | None, resume: bool, name: Source | None, what: str) -> Path:
    """Where a run, sweep or adaptation goes: `out`, or an unused folder under `runs/`."""
    if out is not None:
        return Path(out)
    if resume:
        raise CoveyError(f"--resume needs --out, the folder of the {what} to continue.")
    named = Path(name).stem if isinstance(name, str | Path) else "run"
    stem = f"runs/{named}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path(f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())
