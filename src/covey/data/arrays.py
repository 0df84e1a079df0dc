"""Clients whose samples are ready: arrays in memory, or a folder of `.npz` files."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from covey import limits
from covey.data import splits
from covey.data.archives import check_archive
from covey.data.deferred import selection
from covey.data.findings import Findings
from covey.data.samples import TEST, ClientData, Inputs, Samples, by_split, rows_by_split
from covey.errors import CoveyError, listing
from covey.experiment.split_settings import Split
from covey.folders import plain_path, walk
from covey.randomness import derive
from covey.text import natural

TARGET_KEYS = ("y", "label", "labels", "target", "targets")

_SUFFIXES = {
    "train": ("", "_train"),
    "validation": ("_val", "_valid", "_validation"),
    "test": ("_test",),
}


def as_array(value: Any, name: str) -> np.ndarray:
    """An array of finite numbers or text, from a NumPy array, tensor, data frame or list."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise CoveyError(f"{name} is not an array whose rows have one shape.") from None
    if array.ndim and len(array) and not array.nbytes:  # a tiny file may hold billions of them
        raise CoveyError(f"{name} has {len(array):,} rows without any value.")
    if array.dtype.kind == "S" or (
        array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat)
    ):
        array = array.astype(str)
    if array.dtype.kind not in "fiubU" or array.ndim == 0:
        raise CoveyError(
            f"{name} is {array.dtype} of shape {array.shape}. It must hold real numbers, with a "
            "row for each sample."
        )
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        rows = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise CoveyError(
            f"{name} has NaN or infinity in rows {listing(rows, 5)}. Fill or drop them."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_inputs(x: Any, name: str) -> Inputs:
    """Model inputs by name, from one array or a mapping of them."""
    named = x if isinstance(x, Mapping) else {"x": x}
    inputs = {str(key): as_array(value, f"{name}: {key}") for key, value in named.items()}
    for key, array in inputs.items():
        if array.dtype.kind == "U":
            raise CoveyError(f"{name}: {key} holds text. Model inputs must be numbers.")
    return inputs


def as_targets(y: Any, name: str) -> np.ndarray:
    """Floats for regression; int64 or text for classes."""
    target = as_array(y, f"{name}: y")
    if target.dtype.kind != "f" and target.shape[1:] == (1,):
        target = target[:, 0]
    return target.astype(np.int64, copy=False) if target.dtype.kind in "iub" else target


def separate(sample: Any, name: str) -> tuple[Any, Any]:
    """The inputs and the target of `(x, y)`, or of a mapping with a key such as `y` or `label`."""
    if isinstance(sample, tuple | list) and len(sample) == 2:
        return sample[0], sample[1]
    if isinstance(sample, Mapping):
        for target in TARGET_KEYS:
            if target in sample and len(sample) > 1:
                inputs = {key: value for key, value in sample.items() if key != target}
                return inputs["x"] if list(inputs) == ["x"] else inputs, sample[target]
    raise CoveyError(
        f"{name}: give (x, y), or a dict of inputs with the target under one of "
        f"{listing(TARGET_KEYS)}, or a Dataset whose items are either."
    )


def recording_numbers(ids: np.ndarray) -> np.ndarray:
    """A number for each row's recording, which depends on that id alone."""
    distinct, row = np.unique(ids, return_inverse=True)
    return np.array([derive(0, str(each)) for each in distinct], np.int64)[row.ravel()]


def as_samples(given: Any, name: str) -> Samples:
    """Check one client's arrays. A mapping may name each row's recording under `recording`."""
    recording = None
    if isinstance(given, Mapping) and "recording" in given:
        recording = recording_numbers(as_array(given["recording"], name))
        given = {key: value for key, value in given.items() if key != "recording"}
    x, y = separate(given, name)
    inputs, target = as_inputs(x, name), as_targets(y, name)
    for key, array in (inputs | ({} if recording is None else {"recording": recording})).items():
        if len(array) != len(target):
            raise CoveyError(f"{name}: {key} has {len(array)} rows but y has {len(target)}.")
    return Samples(inputs, target, recording)


def open_npz(path: Path) -> dict[str, np.ndarray]:
    """Every array of a `.npz` file, under its name in lower case. Nothing is unpickled."""
    if not path.is_file():
        raise CoveyError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, path, limits.NPZ_BYTES)
        with np.load(path) as arrays:
            return {key.lower(): arrays[key] for key in arrays}
    except CoveyError:
        raise
    except MemoryError:
        raise CoveyError(f"{path} is damaged, or too large for this machine's memory.") from None
    except Exception as error:  # the errors of zipfile and of the header's parser share no base
        raise CoveyError(
            f"{path} cannot be read ({error}). Save plain arrays with numpy.savez(path, x=x, y=y)."
        ) from None


def read_npz_clients(path: Path, split: Split, findings: Findings) -> dict[str, ClientData]:
    """One client for each `NAME.npz` in a folder, or for a single such file."""
    if not path.exists():
        raise CoveyError(f"data.path: {path} does not exist. Name a folder of .npz files.")
    files = [path] if path.is_file() else [it.path for it in walk(path, deep=False)]
    clients = {}
    for file in sorted(files, key=lambda file: natural(file.stem)):
        if file.suffix.lower() != ".npz":
            findings.ignored[file.name] = "it is not a .npz file"
        elif data := _read_client(file, split, findings):
            clients[plain_path(file.stem)] = data
        else:
            findings.skipped[file.name] = "it has no samples"
    findings.files = len(clients) + len(findings.skipped)
    if not clients:
        raise CoveyError(
            f"data.path: {path} has no .npz file with samples. For raw recordings, set data.format."
        )
    return clients


def _read_client(file: Path, how: Split, findings: Findings) -> ClientData:
    arrays, data, read = open_npz(file), {}, set[str]()
    for split, suffixes in _SUFFIXES.items():
        for suffix in suffixes if split == "train" or how.kind in (None, "given") else ():
            part = {k: arrays[k + suffix] for k in ("x", "y", "recording") if k + suffix in arrays}
            if "x" in part and "y" in part:
                data[split] = as_samples(part, f"{file} ({split})" if suffix else str(file))
                read |= {key + suffix for key in part}
            elif part:
                raise CoveyError(
                    f"{file} needs both x{suffix} and y{suffix}; it has {listing(arrays)}."
                )
    if not data:
        raise CoveyError(f"{file} needs arrays named x and y; it has {listing(arrays) or 'none'}.")
    for key in sorted(arrays.keys() - read):
        findings.ignored[f"{file.name}, array {key}"] = "this split does not use an array so named"
    ids = [np.unique(arrays[key]).tolist() for key in read if key.startswith("recording")]
    if sum(map(len, ids)) > len({each for own in ids for each in own}):
        raise CoveyError(f"{file}: a recording is in two splits. Keep each on one side.")
    return {split: samples for split, samples in data.items() if len(samples)}


def default_kind(clients: Mapping[str, ClientData]) -> str:
    """The split that the data itself calls for. Rows may overlap, so none is made up."""
    if any(split != "train" for data in clients.values() for split in data):
        return "given"
    grouped = all(data["train"].recording is not None for data in clients.values())
    return "recording" if grouped else "none"


def split_client(name: str, data: ClientData, split: Split, seed: int) -> ClientData:
    """Apply a resolved split to one client. Kinds other than `given` cut up its `x` and `y`."""
    kept = data if split.kind == "given" else {}
    if "train" not in data:
        return kept
    samples, validation = data["train"], split.validation or 0.0
    if split.kind == "holdout" and splits.held_out([{"client": name}], split)[0] == TEST:
        return {"test": samples}
    test = split.test if split.kind in ("recording", "time", "random") else 0.0
    if "validation" in kept or not (test or validation):
        return kept | {"train": samples}
    if split.kind == "time":
        return selection(samples, _in_time_order(len(samples), test, validation))
    grouped = replace(samples, recording=None) if split.kind == "random" else samples
    first, unit = grouped.units()
    labels = samples.labels()
    strata = [0] * len(first) if labels is None else labels[first].tolist()
    side = splits.draw(
        splits.unit_names(name, grouped, split), strata, seed, split, testing=bool(test)
    )
    if apart := {key: value for key, value in kept.items() if key != "train"}:
        return apart | by_split(samples, side[unit])
    return selection(samples, rows_by_split(side[unit]))


@lru_cache(maxsize=1024)
def _in_time_order(count: int, test: float, validation: float) -> Mapping[str, range]:
    side = splits.by_time(np.arange(count)[:, None] + np.arange(2), test, validation)
    return {split: range(rows[0], rows[-1] + 1) for split, rows in rows_by_split(side).items()}
