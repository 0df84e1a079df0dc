"""The kinds of data that are a package of their own: images, and boxes or frames from cameras."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from covey.data.findings import Findings
from covey.data.samples import ClientData, Inputs
from covey.experiment.schema import Experiment

_HOMES = {"images": "images", "boxes": "blockage", "frames": "blockage"}


class Source(Protocol):
    """The functions of such a package's `source` module."""

    def resolve(self, experiment: Experiment) -> Experiment:
        """Fill in the settings that need no look at the files, `split.kind` too if it can."""

    def read_clients(
        self, experiment: Experiment, findings: Findings, threads: int
    ) -> tuple[Experiment, dict[str, ClientData]]:
        """Each client's samples by split, and the experiment with every data setting resolved."""

    def describe_split(self, experiment: Experiment) -> str | None:
        """How the test set was chosen, where the general wording does not fit."""

    def read_unlabelled(self, experiment: Experiment, path: Path) -> Inputs:
        """The rows to predict on in a file, or `UnreadableError` with the reason."""


def source(experiment: Experiment) -> Source | None:
    """The package that reads this experiment's format, if it has one."""
    home = _HOMES.get(experiment.data.format)
    return cast(Source, import_module(f"covey.data.{home}.source")) if home else None
