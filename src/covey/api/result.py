"""What a run gives back, and what can be done with its folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.errors import CoveyError
from covey.runs.folder import RunFolder
from covey.startup import sparing_imports

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from covey.inference.prediction import Prediction
    from covey.inference.predictor import Predictor
    from covey.models.building import ModelSource
    from covey.models.state import Tensors

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Progress:
    """What `on_round` is given after each round.

    Attributes:
        record: The round's line of `rounds.jsonl`.
        weights: The global model's tensors. Copy any that you mean to change.
    """

    round: int
    rounds: int
    record: dict[str, Any]
    weights: Tensors


OnRound = Callable[[Progress], object]


class Result:
    """A run that has ended. `covey.Result(folder)` opens an earlier one.

    Attributes:
        summary: The content of `summary.json`.
        metrics: The final model's scores on the pooled test split; empty if there is none.
        rounds: A record for each round.
    """

    def __init__(
        self, path: FilePath, model: ModelSource | None = None, client: str | None = None
    ) -> None:
        folder = RunFolder(path)
        self.path, self.facts = folder.path.absolute(), folder.facts()
        self.experiment, self.rounds = folder.experiment(), folder.records()
        self.summary = folder.final_summary()
        self.metrics: dict[str, float] = self.summary["metrics"]
        self.report = self.path / "report.html"
        self._source, self._client = model, client

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r}, rounds={len(self.rounds)}, metrics={self.metrics})"

    @property
    def model(self) -> nn.Module:
        """The trained module, on the CPU and in evaluation mode. It takes scaled inputs."""
        return self._predictor.network.module

    def predict(self, x: Any) -> np.ndarray:
        """Classes or values for unscaled samples: an array, a dict of arrays, or a data frame."""
        return self._predictor.values(x)

    @cached_property
    def _predictor(self) -> Predictor:
        return predictor_of(self)


class Bundle:
    """An exported model, which needs no torch. `covey.Bundle(folder)` opens one.

    Attributes:
        classes: The label of each output, or `None` for regression.
        check: How far from the PyTorch model it was, on the samples that the export made up.
    """

    def __init__(self, path: FilePath) -> None:
        from covey.inference.bundle import read_manifest

        self.path = Path(path).expanduser().absolute()
        manifest = read_manifest(self.path)
        self.classes, self.threshold = manifest.fitted.problem.classes, manifest.fitted.threshold
        self.int8, self.check = manifest.int8, manifest.check

    def __repr__(self) -> str:
        return f"Bundle({str(self.path)!r}, classes={self.classes})"

    def __fspath__(self) -> str:
        return str(self.path)

    def predict(self, x: Any) -> np.ndarray:
        """Classes or values for unscaled samples: an array, a dict of arrays, or a data frame."""
        return self._predictor.values(x)

    def outputs(self, x: Any) -> np.ndarray:
        """The same, with each class's probability in place of a class."""
        return self._predictor.outputs(x)

    @cached_property
    def _predictor(self) -> Predictor:
        return predictor_of(self.path)


@sparing_imports()
def predictor_of(
    run: FilePath | Result | Bundle,
    model: ModelSource | None = None,
    client: str | None = None,
    reader: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Predictor:
    """Open a model. A result brings the module and the client that it was opened with."""
    from covey.inference.predictor import Predictor

    if isinstance(run, Bundle) and (model, client, reader) == (None, None, None) and not overrides:
        return run._predictor
    if isinstance(run, Result):
        model, client = run._source if model is None else model, client or run._client
    return Predictor(run.path if isinstance(run, Result) else run, model, client, reader, overrides)


def predict(
    run: FilePath | Result | Bundle,
    files: FilePath | Iterable[FilePath],
    *,
    windows: bool = False,
    model: ModelSource | None = None,
    client: str | None = None,
    reader: str | None = None,
    set: Mapping[str, Any] | None = None,
) -> list[Prediction]:
    """Predict on raw files: once for a recording, or for each window; for each row of a `.npz`
    or a plain table; for each future row of a table of loads.

    Args:
        run: A run or a bundle, or its folder.
        model: The module or factory, if the run was given one from Python.
        client: Whose model, if the run keeps some tensors local.
        reader: `FILE.py:FUNCTION`, if a bundle's files need your own reader.
        set: How these files were saved, if not as in training, such as `data.encoding`.
    """
    from covey.inference.files import predict_files

    predictor = predictor_of(run, model, client, reader, set)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    predictions: list[Prediction] = []
    for found in predict_files(predictor, paths, windows):
        if isinstance(found, CoveyError):
            raise found
        predictions += found
    return predictions


def report(run: FilePath) -> Path:
    """Write a run's report again, even while it is unfinished, and return its path."""
    from covey.runs.report.page import write_report

    return write_report(RunFolder(run))
