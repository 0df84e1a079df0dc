"""Samples, and a client's share of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from xxhash import xxh3_128

from covey.errors import CoveyError
from covey.statistics.holdings import SPLITS, Holding, Label, Layout

TRAIN, VALIDATION, TEST = range(3)
Inputs = dict[str, np.ndarray]


class OnDemand(Protocol):
    """Inputs that are too large to hold, or differ at each reading, so are fetched by the batch."""

    def fetch(self, rows: np.ndarray) -> Inputs:
        """Read some rows now."""

    def select(self, rows: np.ndarray) -> "OnDemand":
        """Some rows, still unread."""

    def join(self, others: Sequence["OnDemand"]) -> "OnDemand":
        """These rows followed by the others'."""

    def layouts(self) -> dict[str, Layout]:
        """What one row looks like."""

    def digest(self) -> bytes:
        """A fingerprint of the rows."""


@dataclass(frozen=True, slots=True)
class Samples:
    """Rows of model inputs and targets.

    Attributes:
        x: Inputs by name. A plain array has the name `x`.
        recording: For each row, a number shared by the rows of one recording, if that is known.
        loads: In a forecast, each row's `LOADS`, which turn the model's output into a load.
    """

    x: Inputs | OnDemand
    y: np.ndarray
    recording: np.ndarray | None = None
    loads: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def inputs(self, rows: np.ndarray) -> Inputs:
        """The inputs of some rows, as arrays."""
        if isinstance(self.x, dict):
            return {key: array[rows] for key, array in self.x.items()}
        return self.x.fetch(rows)

    def select(self, rows: np.ndarray | range) -> "Samples":
        """The rows at these rising positions."""
        if len(rows) == len(self):
            return self
        part = _as_index(rows)
        x = (
            {k: it[part] for k, it in self.x.items()}
            if isinstance(self.x, dict)
            else self.x.select(np.asarray(rows))
        )
        extras = (None if it is None else it[part] for it in (self.recording, self.loads))
        return Samples(x, self.y[part], *extras)

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """What must stay whole, recordings or else rows: each one's first row, and each row's."""
        if self.recording is None:
            return np.arange(len(self)), np.arange(len(self))
        _, first, unit = np.unique(self.recording, return_index=True, return_inverse=True)
        return first, unit

    def labels(self) -> np.ndarray | None:
        """Each row's class, if each has exactly one."""
        return self.y if self.y.ndim == 1 and self.y.dtype.kind != "f" else None

    def layouts(self) -> tuple[dict[str, Layout], Layout]:
        """What one sample's inputs and target look like."""
        x = self.x
        inputs = {key: layout(x[key]) for key in x} if isinstance(x, dict) else x.layouts()
        return inputs, layout(self.y)


def _as_index(rows: np.ndarray | range) -> np.ndarray | slice:
    """A slice where there is one, so that nothing is copied."""
    if isinstance(rows, range):
        return slice(rows.start, rows.stop, rows.step)
    spanned = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if spanned and (rows[1:] > rows[:-1]).all() else rows


def layout(array: np.ndarray) -> Layout:
    """Describe the rows of an array. Narrow integers are readings, as against indices."""
    kind = {"f": "float", "b": "bool", "U": "text"}.get(array.dtype.kind, "int")
    return Layout(list(array.shape[1:]), "float" if kind == "int" and array.itemsize < 4 else kind)


def _shared_layouts(parts: Iterable[Samples]) -> tuple[dict[str, Layout], Layout] | None:
    first, *others = (part.layouts() for part in {_form(it): it for it in parts}.values())
    return first if all(other == first for other in others) else None


def _form(samples: Samples) -> object:
    """Equal for samples whose layouts must be equal, and far quicker to work out than those."""
    if not isinstance(samples.x, dict):
        return id(samples)
    return *samples.x, *((it.shape[1:], it.dtype) for it in (*samples.x.values(), samples.y))


def join(parts: Sequence[Samples]) -> Samples:
    """All the rows of `parts`, in order, with each part's recordings kept apart."""
    if len(parts) == 1:
        return parts[0]
    if not _shared_layouts(parts):
        raise CoveyError("The samples differ in shape or type, so they cannot be put together.")
    held = [part.x for part in parts if isinstance(part.x, dict)]
    lazy = [part.x for part in parts if not isinstance(part.x, dict)]
    if held and lazy:
        raise CoveyError("Arrays cannot be pooled with a Dataset that is read on demand.")
    x: Inputs | OnDemand = (
        lazy[0].join(lazy[1:])
        if lazy
        else {key: np.concatenate([inputs[key] for inputs in held]) for key in held[0]}
    )
    joined = Samples(x, np.concatenate([part.y for part in parts]))
    if loads := [part.loads for part in parts if part.loads is not None]:
        joined = replace(joined, loads=np.concatenate(loads))
    if all(part.recording is None for part in parts):
        return joined
    units = [part.units()[1] for part in parts]
    offsets = np.cumsum([0] + [unit.max() + 1 for unit in units[:-1]])
    numbers = [unit + offset for unit, offset in zip(units, offsets, strict=True)]
    return replace(joined, recording=np.concatenate(numbers))


ClientData = dict[str, Samples]
"""One client's samples by split. An empty split is absent."""


def client_name(fields: Mapping[str, str], keys: Iterable[str]) -> str:
    """Who holds the data with these fields, where `keys` are those of `data.client`."""
    return "/".join(fields[key] for key in keys) or "all"


def rows_by_split(side: np.ndarray) -> dict[str, np.ndarray]:
    """Sort rows by `side`: `TRAIN`, `VALIDATION`, `TEST`, or anything else to be left out."""
    rows = {split: np.flatnonzero(side == code) for code, split in enumerate(SPLITS)}
    return {split: chosen for split, chosen in rows.items() if len(chosen)}


def by_split(samples: Samples, side: np.ndarray) -> ClientData:
    """The samples on each side."""
    return {split: samples.select(rows) for split, rows in rows_by_split(side).items()}


def holding(name: str, data: ClientData) -> Holding:
    """Describe a client's data in counts."""
    if not (layouts := _shared_layouts(data.values())):
        raise CoveyError(f"Client {name!r}: its splits differ in the shape or type of a sample.")
    inputs, target = layouts
    counts = {split: _counts(it.y) for split, it in data.items() if target.kind != "float"}
    labels = sorted({label for found in counts.values() for label in found})
    return Holding(
        inputs,
        target,
        samples={split: len(it) for split, it in data.items()},
        recordings={k: len(it.units()[0]) for k, it in data.items() if it.recording is not None},
        labels=labels,
        label_counts={k: [found.get(label, 0) for label in labels] for k, found in counts.items()},
        digest=_digest(data),
    )


def _counts(labels: np.ndarray) -> dict[Label, int]:
    if labels.size < 200:  # where NumPy's overhead is all the time
        return Counter(labels.ravel().tolist())
    return dict(zip(*(it.tolist() for it in np.unique(labels, return_counts=True)), strict=True))


def _digest(data: ClientData) -> str:
    digest = xxh3_128()
    for split, samples in data.items():
        arrays = {"y": samples.y}
        if samples.recording is not None:
            arrays["recording"] = samples.units()[1]
        if samples.loads is not None:
            arrays["loads"] = samples.loads
        if isinstance(samples.x, dict):
            arrays |= samples.x
        else:
            digest.update(samples.x.digest())
        for key, array in arrays.items():
            digest.update(f"{split} {key} {array.shape} {array.dtype.str}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
