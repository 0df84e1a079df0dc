"""Predict with a run's model, on raw files or on arrays."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from covey.data.arrays import as_inputs, open_npz
from covey.data.preparing import Preparer
from covey.errors import CoveyError, UnreadableError, listing, suggestion
from covey.experiment.plugins import load_function, source_digest
from covey.inference.prediction import Prediction
from covey.models.building import ModelSource, build
from covey.models.state import Tensors, unnest
from covey.runs.checkpoints import Checkpoints
from covey.runs.folder import RunFolder
from covey.statistics.thresholds import decide


class Predictor:
    """A run's model, with the preparation and scaling that it was trained under."""

    def __init__(
        self,
        run: str | os.PathLike[str],
        model: ModelSource | None = None,
        client: str | None = None,
    ) -> None:
        folder = RunFolder(run)
        facts, self.experiment = folder.facts(), folder.experiment()
        summary = folder.summary() or {}
        self._band = summary.get("forecast", {}).get("band")
        self._threshold = summary.get("threshold", {}).get(
            "value", self.experiment.evaluation.threshold
        )
        settings = self.experiment.model
        if model is None and settings.factory:
            model = load_function(settings.factory, "model.factory (or use --model)")
            if source_digest(settings.factory) != facts.code["model's file"]:
                raise CoveyError(
                    f"{settings.factory} has changed since this run. If the model is still the "
                    f"same, say so with --model {settings.factory}."
                )
        elif model is None and not settings.name:
            raise CoveyError(
                f"{folder.path} was trained on a model from Python. Give it again, with "
                "--model FILE.py:FUNCTION or model=."
            )
        self.network = build(self.experiment, model, facts.problem)
        tensors = _weights(folder) | self._personal(folder, client, list(facts.holdings))
        own = self.network.module.state_dict()
        if odd := (self.network.tensors().keys() - tensors.keys()) | (tensors.keys() - own.keys()):
            raise CoveyError(
                f"This is not the run's model: they differ in {listing(sorted(odd), 4)}."
            )
        self.network.load(tensors)
        self.network.module.eval()

    @torch.no_grad()
    def outputs(self, x: Any, name: str = "The input") -> np.ndarray:
        """Class probabilities or values, for unscaled samples."""
        inputs, network = as_inputs(x, name), self.network
        for key, layout in network.problem.inputs.items():
            if (
                key not in inputs
                or [*inputs[key].shape[1:]] != layout.shape
                or not len(inputs[key])
            ):
                found = ", ".join(f"{k} of shape {array.shape}" for k, array in inputs.items())
                raise CoveyError(f"{name} has {found}. The model takes rows of {key} as {layout}.")
        rows = len(next(iter(inputs.values())))
        batches = (
            {key: array[start : start + network.batch_size].copy() for key, array in inputs.items()}
            for start in range(0, rows, network.batch_size)
        )
        return np.concatenate([network.decode(network(network.encode_inputs(b))) for b in batches])

    def labels(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest classes, those that the run's threshold gives, or the values themselves."""
        classes = self.network.problem.classes
        return outputs if classes is None else np.asarray(np.array(classes)[self._chosen(outputs)])

    def values(self, x: Any) -> np.ndarray:
        """Classes or values for unscaled samples. A table's model takes a data frame too."""
        if self.experiment.forecast:
            raise CoveyError("A forecast needs a table with history: call covey.predict on a file.")
        if (columns := self.experiment.columns) and hasattr(x, "columns"):
            from covey.data.tables import files, plain

            x = plain.inputs(files.from_frame(x, "The frame", self.experiment.data), columns)
        return self.labels(self.outputs(x))

    def files(
        self, paths: Iterable[str | os.PathLike[str]], windows: bool = False
    ) -> Iterator[list[Prediction] | UnreadableError]:
        """The predictions for each file in turn, or the reason why it has none."""
        if windows and not self.experiment.signal:
            raise CoveyError("--windows has no effect: this model takes rows.")
        names = [os.fspath(path) for path in paths]
        if self.experiment.forecast:
            from covey.inference.forecasting import forecasts

            yield from forecasts(names, self.experiment, self.outputs, self._band)
            return
        for name in names:
            try:
                yield self._table(name) if self.experiment.columns else self._file(name, windows)
            except UnreadableError as error:
                yield error

    def _table(self, name: str) -> list[Prediction]:
        """A prediction for each row, which is blank if one of the row's features is."""
        from covey.data.tables import files, plain

        columns, data = self.experiment.columns, self.experiment.data
        assert columns and columns.features
        try:
            tables = files.read_tables(Path(name), name, data, columns.features)
            x = np.concatenate([plain.inputs(table, columns) for table in tables])
        except CoveyError as error:
            raise UnreadableError(str(error)) from None
        blank = np.isnan(x).any(axis=1)
        fault = f"{blank.sum()} rows have a blank feature, and no prediction" * bool(blank.any())
        verdicts = self._verdicts(self.outputs(np.nan_to_num(x), name))
        found = [(None, None) if gap else it for gap, it in zip(blank, verdicts, strict=True)]
        return [
            Prediction(name, value, sure, row, fault=fault or None)
            for row, (value, sure) in enumerate(found)
        ]

    def _file(self, name: str, windows: bool) -> list[Prediction]:
        path = Path(name)
        if not self.experiment.signal:
            try:
                if "x" not in (arrays := open_npz(path)):
                    raise CoveyError(f"{name} needs an array named x; it has {listing(arrays)}.")
                found = self._verdicts(self.outputs(arrays["x"], name))
            except CoveyError as error:
                raise UnreadableError(str(error)) from None
            return [Prediction(name, *verdict, row=row) for row, verdict in enumerate(found)]
        try:
            prepared = self._preparer(path)
        except UnreadableError as error:
            raise UnreadableError(f"{name} cannot be used: {error}.") from None
        outputs, fault = self.outputs(prepared.x, name), "; ".join(prepared.faults) or None
        if not windows:
            verdict = next(self._verdicts(outputs.mean(0, keepdims=True)))
            return [Prediction(name, *verdict, fault=fault)]
        signal = self.experiment.signal
        ends = (prepared.spans[:, 1] / signal.rate).tolist()
        return [
            Prediction(name, *verdict, start=round(end - signal.window, 6), end=end, fault=fault)
            for end, verdict in zip(ends, self._verdicts(outputs), strict=True)
        ]

    @cached_property
    def _preparer(self) -> Preparer:
        assert self.experiment.signal
        data = self.experiment.data.model_copy(update={"cache": False})
        return Preparer(data, self.experiment.signal)

    def _verdicts(self, outputs: np.ndarray) -> Iterator[tuple[Any, float | None]]:
        single = self.network.problem.classes is not None and outputs.ndim == 2
        sure = outputs[np.arange(len(outputs)), self._chosen(outputs)] if single else None
        for row, label in enumerate(self.labels(outputs)):
            yield (
                label.item() if label.size == 1 else label.tolist(),
                None if sure is None else float(sure[row]),
            )

    def _chosen(self, probabilities: np.ndarray) -> np.ndarray:
        if self._threshold is None:
            return probabilities.argmax(1)
        if isinstance(self._threshold, str):
            raise CoveyError("This run has no threshold yet: it is chosen when the run finishes.")
        return decide(probabilities, self.network.problem.positive, self._threshold)

    def _personal(self, folder: RunFolder, client: str | None, clients: list[str]) -> Tensors:
        if client is None and not self.experiment.model.local:
            return {}
        if client not in clients:
            raise CoveyError(
                "Name the client whose own model you want, with --client. "
                f"{suggestion(client or '', clients)}"
            )
        _, states, _ = Checkpoints(folder.path / "checkpoints").load()
        if not any(unnest("model", own) for own in states.values()):
            raise CoveyError("--client has no effect: this run has one model for everyone.")
        return unnest("model", states.get(client, {}))


def _weights(folder: RunFolder) -> Tensors:
    """The final model, or the latest one if the run has not ended."""
    path = folder.path / "model.safetensors"
    if not folder.summary():
        return Checkpoints(folder.path / "checkpoints").load()[0].model.tensors
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, SafetensorError):
        raise CoveyError(
            f"{path} is missing or damaged. Resume the run to write it again."
        ) from None
