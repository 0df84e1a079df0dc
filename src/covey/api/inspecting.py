"""Look at an experiment's data without training."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.data.findings import Findings
from covey.data.loading import Loaded, load_clients
from covey.data.samples import holding
from covey.experiment.loading import Source, load
from covey.experiment.schema import Experiment
from covey.fleets.processes import cores
from covey.statistics.holdings import Holding, Label, agree


@dataclass(frozen=True)
class Inspection:
    """Who holds what, and what was wrong with the files."""

    experiment: Experiment
    clients: dict[str, Holding]
    classes: list[Label] | None
    findings: Findings
    split: str

    @staticmethod
    def of(loaded: Loaded) -> "Inspection":
        """Describe loaded data."""
        clients = {name: holding(name, data) for name, data in loaded.clients.items()}
        classes = agree(clients).classes
        findings = loaded.named or loaded.findings
        return Inspection(loaded.experiment, clients, classes, findings, loaded.split)


def inspect(
    experiment: Source | None = None,
    *,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
    set: Mapping[str, Any] | None = None,
) -> Inspection:
    """Read, split and describe the data. The arguments are those of `covey.run`."""
    settings, given = settings_and_data(experiment, set, data, validation, test)
    return Inspection.of(load_clients(settings, given, settings.fleet.workers or cores()))


def settings_and_data(
    source: Source | None,
    overrides: Mapping[str, Any] | None,
    data: Any,
    validation: Any,
    test: Any,
) -> tuple[Experiment, dict[str, Any]]:
    """The experiment, and the samples that were given from Python, by split."""
    if isinstance(data, str | os.PathLike):
        overrides, data = {**(overrides or {}), "data.path": os.fspath(data)}, None
    given = {"train": data, "validation": validation, "test": test}
    experiment = load({} if source is None else source, overrides)
    if data is not None:
        experiment = experiment.with_("data", path=None)
    return experiment, {split: value for split, value in given.items() if value is not None}
