"""Write the Flower app of an experiment, and submit it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import tomli_w

from covey.api.result import FilePath
from covey.devices import admission, terms
from covey.errors import CoveyError, missing_extra
from covey.experiment.loading import Source
from covey.runs.folder import RunFolder

EXPERIMENT = "experiment.toml"
CODE = ("model.factory", "strategy.factory", "data.reader")

_MODULE = '''"""Runs the experiment beside this file with Covey."""

from pathlib import Path

from covey.devices.flower.client import client_app
from covey.devices.flower.server import server_app

server = server_app(Path(__file__).parent)
client = client_app(Path(__file__).parent)
'''


def flower_app(
    experiment: Source, *, out: FilePath, run: FilePath, set: Mapping[str, Any] | None = None
) -> Path:
    """Write an app for `flwr run`. It holds the experiment and the files of its code.

    Args:
        run: The run folder, as an absolute path on the machine of the SuperLink.
    """
    settings = admission.for_devices(experiment, {**(set or {}), "fleet.kind": "flower"}, "flower")
    terms.offer(settings, ())  # refuses paths that no node could follow
    if not (PurePosixPath(run).is_absolute() or PureWindowsPath(run).is_absolute()):
        raise CoveyError("--run must be an absolute path, since it is on the SuperLink's machine.")
    if (app := Path(out)).exists() and any(app.iterdir()):
        raise CoveyError(f"{app} is not empty. Choose a new folder for the app.")
    table, files = terms.stated(settings), dict[str, Path]()
    for section, key in (name.split(".") for name in CODE):
        file, _, function = table.get(section, {}).get(key, "").rpartition(":")
        if file.endswith(".py"):
            if not Path(file).is_file():
                raise CoveyError(f"{section}.{key}: there is no file {file}.")
            files[f"own_{section}.py"], table[section][key] = (
                Path(file),
                f"own_{section}.py:{function}",
            )
    project = {"name": "covey-experiment", "version": "1.0.0", "license": "Apache-2.0"}
    project |= {"description": f"An experiment for Covey {version('covey')}"}
    components = {"serverapp": "covey_app:server", "clientapp": "covey_app:client"}
    own = {
        "publisher": "covey",
        "components": components,
        "config": {"out": str(run), "resume": False},
    }
    app.mkdir(parents=True, exist_ok=True)
    (app / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": own}}}), "utf-8"
    )
    (app / EXPERIMENT).write_text(tomli_w.dumps(table), "utf-8")
    (app / "covey_app.py").write_text(_MODULE)
    for name, source in files.items():
        shutil.copyfile(source, app / name)
    return app


def submit(
    experiment: Source,
    overrides: Mapping[str, Any],
    folder: RunFolder,
    resume: bool,
    objects: list[str],
) -> None:
    """Run on the SuperLink that `fleet.address` names, and show its log until the run ends."""
    if objects:
        raise CoveyError(
            f"On Flower, {objects[0]} cannot come from Python. Name it in the experiment."
        )
    if not find_spec("flwr"):
        raise missing_extra("fleet.kind 'flower' needs Flower", "flower")
    if not (address := admission.for_devices(experiment, overrides, "flower").fleet.address):
        raise CoveyError("fleet.address is needed: a SuperLink's name in Flower's config.toml.")
    with tempfile.TemporaryDirectory() as scratch:
        app = flower_app(
            experiment,
            out=Path(scratch, "covey-experiment"),
            run=folder.path.absolute(),
            set=overrides,
        )
        options = ["--stream", "--run-config", f"resume={str(resume).lower()}"]
        program = [sys.executable, "-c", "from flwr.cli.app import app; app()"]
        quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        subprocess.run([*program, "run", *options, "--", app, address], env=os.environ | quiet)
    if not (folder.started and folder.summary()):
        raise CoveyError(
            f"There is no finished run in {folder.path} here. If Flower's log shows no error, it "
            "is at that path on the SuperLink's machine."
        )
