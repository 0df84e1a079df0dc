"""A bundle: a folder with a model in ONNX and all else that predicting needs. No torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from xxhash import xxh3_128_hexdigest

from covey import limits
from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.files import stored, versioned
from covey.inference.trained import Fitted

FORMAT_VERSION = 1
MANIFEST, MODEL = "bundle.json", "model.onnx"
DETECTOR, DETECTOR_FOLDER = "detector.onnx", "detector"
OWNERS_READER = "--reader"
"""Stands for `data.reader`. A bundle names no code, so opening one never runs any."""

_ADVICE = "Copy the whole bundle again."
_TYPES = {"tensor(int64)": np.int64, "tensor(bool)": np.bool_}


@dataclass(frozen=True)
class Manifest:
    """`bundle.json`, which also has a `seal` of all this but the settings of `[data]`.

    Attributes:
        settings: The parts of the experiment that say how a file becomes samples.
        digest: Of the ONNX file, which a copy to a device may have cut short.
        check: How far the ONNX model is from the PyTorch one.
    """

    format_version: int
    settings: dict[str, Any]
    fitted: Fitted
    int8: bool
    digest: str
    check: dict[str, float]


_MANIFESTS = TypeAdapter(Manifest)


class Onnx:
    """The backend that runs an ONNX graph, whose inputs are in the order of the problem's."""

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # an error is raised, so it need not be logged as well
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # unpack int8 just once
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise CoveyError(f"ONNX Runtime cannot load the model. {error}") from None
        inputs = self._session.get_inputs()
        self._types: dict[str, Any] = {it.name: _TYPES.get(it.type, np.float32) for it in inputs}
        self._by_row = any(it.shape[0] == 1 for it in inputs)

    def __call__(self, scaled: Mapping[str, np.ndarray]) -> np.ndarray:
        named = dict(zip(input_names(len(scaled)), scaled.values(), strict=True))
        rows = len(next(iter(named.values())))
        parts = [slice(row, row + 1) for row in range(rows)] if self._by_row else [slice(None)]
        feeds = (
            {key: np.ascontiguousarray(named[key][part], kind) for key, kind in self._types.items()}
            for part in parts
        )
        try:
            return np.concatenate([self._session.run(None, feed)[0] for feed in feeds])
        except Exception as error:
            raise CoveyError(f"The model fails on these samples. {error}") from None


def input_names(count: int) -> list[str]:
    """The graph's names for its inputs. A user's keys could clash with its other names."""
    return [f"input_{number}" for number in range(count)]


def sealed(manifest: Manifest) -> bytes:
    """The content of `bundle.json`."""
    table = json.loads(_MANIFESTS.dump_json(manifest))
    return json.dumps(table | {"seal": _seal(table)}, indent=1).encode()


def _seal(table: dict[str, Any]) -> str:
    """A changed scaling or class would go unnoticed. How files are read is the owner's to edit."""
    fixed = table | {"seal": None, "settings": table["settings"] | {"data": None}}
    return xxh3_128_hexdigest(json.dumps(fixed, sort_keys=True).encode())


def read_manifest(folder: Path) -> Manifest:
    """Read `bundle.json`, or say why it cannot be read."""
    if not (folder / MANIFEST).exists():
        raise CoveyError(f"{folder} is not a bundle: it has no {MANIFEST}. See covey export.")
    with stored(folder / MANIFEST, _ADVICE) as text:
        table = versioned(text, FORMAT_VERSION, folder)
        if table["seal"] != _seal(table):
            raise CoveyError(
                f"{folder / MANIFEST} is damaged, or was edited outside settings.data. Copy the "
                "whole bundle again."
            )
        return _MANIFESTS.validate_json(text)


def open_bundle(folder: Path) -> tuple[Experiment, Fitted, Onnx]:
    """A bundle's settings, fitted values and model."""
    manifest, file = read_manifest(folder), folder / MODEL
    try:
        experiment = Experiment.model_validate(manifest.settings)
    except ValueError:
        raise CoveyError(
            f"{folder} has settings that this Covey cannot read. Undo any edit to {MANIFEST}, or "
            "install the version that exported it."
        ) from None
    if experiment.data.reader:
        experiment = experiment.with_("data", reader=OWNERS_READER)
    if (detector := experiment.detector) and detector.onnx:
        experiment = experiment.with_("detector", onnx=folder / DETECTOR)
    elif detector and detector.hub == DETECTOR_FOLDER:
        experiment = experiment.with_("detector", hub=str(folder / DETECTOR_FOLDER))
    there = file.is_file() and file.stat().st_size <= limits.MODEL_BYTES
    if not there or xxh3_128_hexdigest(graph := file.read_bytes()) != manifest.digest:
        raise CoveyError(f"{file} is missing or damaged. {_ADVICE}")
    return experiment, manifest.fitted, Onnx(graph)
