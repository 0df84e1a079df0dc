"""Predict on raw files, which are read as the training files were."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from covey.data.arrays import open_npz
from covey.data.preparing import Preparer, Windows
from covey.data.sources import source
from covey.errors import CoveyError, UnreadableError, listing
from covey.experiment.schema import Experiment
from covey.inference.bundle import OWNERS_READER
from covey.inference.prediction import Prediction
from covey.inference.predictor import Predictor

_MOST_THREADS = 4  # each holds a recording in memory, and more would wait for the interpreter


def predict_files(
    predictor: Predictor, paths: Iterable[str | os.PathLike[str]], windows: bool = False
) -> Iterator[list[Prediction] | UnreadableError]:
    """The predictions for each file in turn, or the reason why it has none."""
    experiment, names = predictor.experiment, [os.fspath(path) for path in paths]
    if windows and not experiment.signal:
        raise CoveyError("--windows has no effect: this model takes rows.")
    if experiment.forecast:
        from covey.inference.forecasting import forecasts

        yield from forecasts(names, experiment, predictor.outputs, predictor.fitted.band)
        return
    if experiment.signal:
        for name, prepared in zip(names, _prepared(preparer_of(experiment), names), strict=True):
            yield _or_reason(_recording, predictor, name, prepared, windows)
        return
    for name in names:
        yield _or_reason(_table if experiment.columns else _rows, predictor, name)


def _or_reason(
    of_file: Callable[..., list[Prediction]], *arguments: object
) -> list[Prediction] | UnreadableError:
    try:
        return of_file(*arguments)
    except UnreadableError as error:
        return error


def _prepared(preparer: Preparer, names: list[str]) -> Iterator[Future[Windows]]:
    """Other cores prepare the next few recordings, while the model stays on this thread."""
    threads, ahead = min(os.cpu_count() or 1, _MOST_THREADS), deque[Future[Windows]]()
    pool = ThreadPoolExecutor(threads)
    try:
        for name in names:
            ahead.append(pool.submit(preparer, Path(name)))
            if len(ahead) > threads:
                yield ahead.popleft()
        yield from ahead
    finally:
        pool.shutdown(cancel_futures=True)


def has_rows(experiment: Experiment, name: str) -> bool:
    """Whether a file holds many samples, as against being one image or recording."""
    if experiment.data.format == "images":
        return name.lower().endswith(".npz")
    return not experiment.signal


def preparer_of(experiment: Experiment) -> Preparer:
    """What reads and cuts recordings as training did, but leaves nothing in the cache."""
    assert experiment.signal
    if experiment.data.reader == OWNERS_READER:
        raise CoveyError(
            "This model reads its files with your own function, and a bundle holds no code. Name "
            "the function with --reader FILE.py:FUNCTION."
        )
    return Preparer(experiment.data.model_copy(update={"cache": False}), experiment.signal)


def _table(predictor: Predictor, name: str) -> list[Prediction]:
    """A prediction for each row, which is blank if one of the row's features is."""
    from covey.data.tables import files, plain

    columns, data = predictor.experiment.columns, predictor.experiment.data
    assert columns and columns.features
    try:
        tables = files.read_tables(Path(name), name, data, columns.features)
        x = np.concatenate([plain.inputs(table, columns) for table in tables])
    except CoveyError as error:
        raise UnreadableError(str(error)) from None
    blank = np.isnan(x).any(axis=1)
    fault = f"{blank.sum()} rows have a blank feature, and no prediction" * bool(blank.any())
    verdicts = predictor.verdicts(predictor.outputs(np.nan_to_num(x), name))
    found = [(None, None) if gap else it for gap, it in zip(blank, verdicts, strict=True)]
    return [
        Prediction(name, value, sure, row, fault=fault or None)
        for row, (value, sure) in enumerate(found)
    ]


def _rows(predictor: Predictor, name: str) -> list[Prediction]:
    experiment = predictor.experiment
    try:
        if package := source(experiment):
            inputs = package.read_unlabelled(experiment, Path(name))
        else:
            inputs = _arrays(name, list(predictor.problem.inputs))
        outputs = predictor.outputs(inputs, name)
    except UnreadableError as error:
        raise _unusable(name, error) from None
    except CoveyError as error:
        raise UnreadableError(str(error)) from None
    numbered = has_rows(experiment, name) or len(outputs) > 1
    return [
        Prediction(name, *verdict, row=row if numbered else None)
        for row, verdict in enumerate(predictor.verdicts(outputs))
    ]


def _arrays(name: str, keys: list[str]) -> dict[str, np.ndarray]:
    arrays = open_npz(Path(name))
    if missing := [key for key in keys if key.lower() not in arrays]:
        raise CoveyError(f"{name} needs an array named {missing[0]}; it has {listing(arrays)}.")
    return {key: arrays[key.lower()] for key in keys}


def _recording(
    predictor: Predictor, name: str, preparing: Future[Windows], windows: bool
) -> list[Prediction]:
    try:
        prepared = preparing.result()
    except UnreadableError as error:
        raise _unusable(name, error) from None
    outputs, fault = predictor.outputs(prepared.x, name), "; ".join(prepared.faults) or None
    if mismatch := predictor.fitted.mismatch(prepared.traffic.shape):
        logging.getLogger("covey").warning("%s is from other hardware: %s.", name, mismatch)
    if not windows:
        verdict = next(predictor.verdicts(outputs.mean(0, keepdims=True)))
        return [Prediction(name, *verdict, fault=fault)]
    signal = predictor.experiment.signal
    assert signal
    ends = (prepared.spans[:, 1] / signal.rate).tolist()
    return [
        Prediction(name, *verdict, start=round(end - signal.window, 6), end=end, fault=fault)
        for end, verdict in zip(ends, predictor.verdicts(outputs), strict=True)
    ]


def _unusable(name: str, reason: UnreadableError) -> UnreadableError:
    return UnreadableError(f"{name} cannot be used: {reason}.")
