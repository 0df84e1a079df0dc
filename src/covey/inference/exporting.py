"""Write a run's model as a bundle, once the ONNX graph has matched the PyTorch module."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from covey.errors import CoveyError
from covey.experiment.data_settings import DataSettings
from covey.experiment.schema import Experiment
from covey.files import new_folder, write_atomically
from covey.inference import bundle
from covey.inference.predictor import Predictor
from covey.inference.to_onnx import round_to_int8, to_onnx
from covey.statistics import coding

_SAMPLES = 32
_TOLERANCES = {False: 1e-3, True: 0.1}  # by whether the weights are int8
# A rounding error can flip a spike or an argmax inside a model, so a few samples may lie further.
_WITHIN = 0.9
_ABOUT_TRAINING = {"scaling", "split", "partition"}


def write_bundle(predictor: Predictor, out: Path, int8: bool) -> None:
    """The folder appears whole, or not at all."""
    predictor.check_threshold()
    graph, check = _checked_graph(predictor, int8)
    # Class weights would tell how many samples of each class there were.
    problem = replace(predictor.problem, class_weights=None, thresholds=None)
    manifest = bundle.Manifest(
        bundle.FORMAT_VERSION,
        _settings(predictor.experiment),
        replace(predictor.fitted, problem=problem),
        int8,
        xxh3_128_hexdigest(graph),
        check,
    )
    files = {bundle.MODEL: graph, bundle.MANIFEST: bundle.sealed(manifest)}
    with new_folder(out) as whole:
        for name, content in files.items():
            write_atomically(whole / name, content)
        _copy_detector(predictor.experiment, whole)


def _copy_detector(experiment: Experiment, folder: Path) -> None:
    if not (detector := experiment.detector):
        return
    if detector.onnx:
        if not detector.onnx.is_file():
            raise CoveyError(f"The run's detector, {detector.onnx}, is missing. Put it back.")
        shutil.copyfile(detector.onnx, folder / bundle.DETECTOR)
        return
    if detector.hub and Path(detector.hub).is_dir():
        shutil.copytree(detector.hub, folder / bundle.DETECTOR_FOLDER)
    logging.getLogger("covey").warning(
        "This bundle's detector needs torch. For one that does not, train with detector.onnx."
    )


def _checked_graph(predictor: Predictor, int8: bool) -> tuple[bytes, dict[str, float]]:
    samples = _made_up(predictor)
    expected = predictor.backend(samples)
    if not np.isfinite(expected).all():
        raise CoveyError(
            "The model gives NaN or infinity on made-up samples, so cannot be checked."
        )
    try:
        model = to_onnx(predictor.network, samples, None)
        check = _compare(predictor, model.SerializeToString(), samples, expected, int8=False)
    except CoveyError:
        # A module that takes `len(x)` fixes the batch's size. Such a graph runs a row at a time.
        model = to_onnx(predictor.network, samples, 1)
        check = _compare(predictor, model.SerializeToString(), samples, expected, int8=False)
    if int8:
        round_to_int8(model)
        check = _compare(predictor, model.SerializeToString(), samples, expected, int8=True)
    return model.SerializeToString(), check


def _made_up(predictor: Predictor) -> dict[str, np.ndarray]:
    """Noise in the range of scaled inputs. Ones are valid as tokens, lengths and masks."""
    random, problem = np.random.default_rng(0), predictor.problem
    draw = (
        random.random if predictor.experiment.scaling.inputs == "minmax" else random.standard_normal
    )
    rows = min(_SAMPLES, coding.batch_size(problem))
    return {
        key: np.ones((rows, *layout.shape), np.int64)
        if problem.keep_integers and layout.kind != "float"
        else draw((rows, *layout.shape), np.float32)
        for key, layout in problem.model_inputs.items()
    }


def _compare(
    predictor: Predictor,
    graph: bytes,
    samples: dict[str, np.ndarray],
    expected: np.ndarray,
    int8: bool,
) -> dict[str, float]:
    """The differences in probability, or in scaled values, for a batch of one and a larger one."""
    backend, problem = bundle.Onnx(graph), predictor.problem
    parts = [{key: it[part] for key, it in samples.items()} for part in (slice(1), slice(1, None))]
    found = np.concatenate([backend(part) for part in parts])
    if found.shape != expected.shape:
        raise CoveyError(f"The ONNX model gives {found.shape}, and PyTorch {expected.shape}.")
    if problem.classes is None:
        gaps = (found - expected) / max(1, np.abs(expected).max())
    else:
        gaps = coding.decoded(problem, found) - coding.decoded(problem, expected)
    gaps = np.abs(gaps).reshape(len(gaps), -1).max(1)
    if not (np.isfinite(gaps).all() and np.quantile(gaps, _WITHIN) <= _TOLERANCES[int8]):
        advice = (
            "Export it without --int8."
            if int8
            else "In evaluation mode it must draw nothing at random, and take each sample alone."
        )
        raise CoveyError(
            f"The ONNX model differs from PyTorch's by up to {gaps.max():.2g}. {advice}"
        )
    return {"samples": len(gaps), "largest_difference": float(gaps.max())}


def _settings(experiment: Experiment) -> dict[str, Any]:
    """How a file becomes samples, without where the training files were or whose they were."""
    table = experiment.table()
    kept = {
        key: table[key]
        for key in DataSettings.model_fields.keys() - _ABOUT_TRAINING
        if key in table
    }
    data = kept["data"]
    data.pop("path", None)
    only, owners = data.pop("only", {}), experiment.data.client or []
    if series := experiment.series:  # a forecast still chooses its rows, such as one channel's
        owners = [*owners, *(series.meter or ())]
        data["only"] = {key: values for key, values in only.items() if key not in owners}
    elif data["format"] == "realworld" and "position" in only:  # a zip file holds every position
        data["only"] = {"position": only["position"]}
    if "labels" in data:  # some other settings are valid only beside one
        data["labels"] = "labels.csv"
    if "reader" in data:
        data["reader"] = bundle.OWNERS_READER
    if (detector := experiment.detector) and detector.onnx:
        kept["detector"]["onnx"] = bundle.DETECTOR
    elif detector and detector.hub and Path(detector.hub).is_dir():
        kept["detector"]["hub"] = bundle.DETECTOR_FOLDER
    detects = {key: value for key in ("positive",) if (value := table["evaluation"].get(key))}
    return dict(sorted(kept.items())) | {"evaluation": detects}
