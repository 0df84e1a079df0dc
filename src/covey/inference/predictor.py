"""Predict on arrays, with the model of a run or of a bundle."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.data.arrays import as_inputs
from covey.errors import CoveyError
from covey.experiment.loading import for_other_files
from covey.inference import bundle
from covey.inference.trained import Backend
from covey.statistics import coding
from covey.statistics.thresholds import decide

if TYPE_CHECKING:
    from covey.models.building import ModelSource
    from covey.models.network import Network


class Predictor:
    """A trained model, with the preparation and scaling that it was trained under."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: ModelSource | None = None,
        client: str | None = None,
        reader: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.backend: Backend
        folder = Path(path).expanduser()
        if (folder / bundle.MANIFEST).exists():
            if model is not None or client is not None:
                option = "--model" if client is None else "--client"
                raise CoveyError(f"{option} has no effect on a bundle. Give it to covey export.")
            self.experiment, self.fitted, self.backend = bundle.open_bundle(folder)
        elif (folder / "run.json").exists():
            from covey.inference.from_run import open_run

            self.experiment, self.fitted, self.backend = open_run(folder, model, client)
        else:
            raise CoveyError(
                f"{folder} is not a run folder or a bundle: it has no run.json or bundle.json."
            )
        self.problem = self.fitted.problem
        if overrides:
            self.experiment = for_other_files(self.experiment, overrides)
        if reader:
            if not self.experiment.data.reader:
                raise CoveyError("--reader has no effect unless data.format is 'custom'.")
            self.experiment = self.experiment.with_("data", reader=reader)

    @property
    def network(self) -> Network:
        """The torch module of a run."""
        from covey.inference.from_run import Torch

        if not isinstance(self.backend, Torch):
            raise CoveyError("This is a bundle, where a run folder is needed.")
        return self.backend.network

    def outputs(self, x: Any, name: str = "The input") -> np.ndarray:
        """Class probabilities or values, for unscaled samples."""
        inputs, problem = as_inputs(x, name), self.problem
        rows = max(map(len, inputs.values()), default=0)
        for key, layout in problem.inputs.items():
            if not rows or key not in inputs or [*inputs[key].shape] != [rows, *layout.shape]:
                given = ", ".join(f"{k} of shape {array.shape}" for k, array in inputs.items())
                raise CoveyError(f"{name} has {given}. The model takes rows of {key} as {layout}.")
        size = coding.batch_size(problem)
        batches = (
            coding.scaled(problem, {key: array[at : at + size] for key, array in inputs.items()})
            for at in range(0, rows, size)
        )
        found = np.concatenate([coding.decoded(problem, self.backend(it)) for it in batches])
        if problem.floors and self.fitted.threshold is not None:
            return problem.floors.applied(inputs["x"], found, problem.positive)
        return found

    def labels(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest classes, those that the run's threshold gives, or the values themselves."""
        classes = self.problem.classes
        return outputs if classes is None else np.asarray(np.array(classes)[self.chosen(outputs)])

    def values(self, x: Any) -> np.ndarray:
        """Classes or values for unscaled samples. A table's model takes a data frame too."""
        if self.experiment.forecast:
            raise CoveyError("A forecast needs a table with history: call covey.predict on a file.")
        if (columns := self.experiment.columns) and hasattr(x, "columns"):
            from covey.data.tables import plain, table

            x = plain.inputs(table.from_frame(x, "The frame", self.experiment.data), columns)
        return self.labels(self.outputs(x))

    def verdicts(self, outputs: np.ndarray) -> Iterator[tuple[Any, float | None]]:
        """Each row's prediction as a plain value, and the probability of its class."""
        single = self.problem.classes is not None and outputs.ndim == 2
        sure = outputs[np.arange(len(outputs)), self.chosen(outputs)] if single else None
        for row, label in enumerate(self.labels(outputs)):
            yield (
                label.item() if label.size == 1 else label.tolist(),
                None if sure is None else float(sure[row]),
            )

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each row's class."""
        self.check_threshold()
        if self.fitted.threshold is None:
            return probabilities.argmax(1)
        return decide(probabilities, self.problem.positive, self.fitted.threshold)

    def check_threshold(self) -> None:
        """Refuse a run that needs a threshold and has not come to choose it."""
        if self.experiment.evaluation.threshold and self.fitted.threshold is None:
            raise CoveyError("This run has no threshold yet: it is chosen when the run finishes.")
