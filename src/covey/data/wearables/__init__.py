"""Recordings from sensors that are worn. Each format is a module with the parts of `Layout`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from covey.data.findings import Findings
from covey.data.patterns import Source
from covey.data.recording import Recording
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal

Fields = Mapping[str, str]


class Layout(Protocol):
    """How one format keeps its recordings."""

    PARTS: tuple[str, ...]
    """The fields that tell apart the recordings of one file, besides any in `data.fields`."""

    def fields(self, data: Data) -> list[str]:
        """What is known about each recording. With `label`, a recording has just one."""

    def channels(self, data: Data) -> list[str]:
        """The name of each channel, from the settings alone. Bad settings are refused."""

    def sources(self, folder: Path, data: Data, findings: Findings) -> list[Source]:
        """The recordings in a folder, each under the file of one sensor."""

    def files(self, path: Path, data: Data) -> list[Path]:
        """From the file of any one sensor, those of all."""

    def label_files(self, path: Path) -> list[Path]:
        """The other files that its labels come from."""

    def read(
        self, files: list[Path], data: Data, signal: Signal, fields: Fields | None
    ) -> Recording:
        """The sensors on one clock. Without `fields`, the whole file, and no labels."""


def layout(data: Data) -> Layout:
    """The module for this format."""
    return cast(Layout, import_module(f"{__name__}.{data.format.replace('-', '_')}"))
