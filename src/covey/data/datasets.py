"""Take samples from a torch `Dataset`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128

from covey.data.arrays import as_inputs, as_targets, separate
from covey.data.samples import Inputs, OnDemand, Samples, layout
from covey.errors import CoveyError
from covey.randomness import global_states, seeded_globals
from covey.statistics.holdings import Layout

HELD_IN_MEMORY = 2 << 30
"""Bytes of datasets, in all, that are read once and kept."""

_CHUNK = 64


@dataclass(frozen=True)
class DatasetRows:
    """Items of some datasets, fetched anew for each batch."""

    datasets: Sequence[Any]
    items: np.ndarray
    """For each row, its dataset and its index there."""
    fingerprint: bytes
    example: dict[str, Layout]

    def fetch(self, rows: np.ndarray) -> Inputs:
        """Read some rows. Any augmentation draws from the caller's torch random stream."""
        with _following_torch():
            items = [self.datasets[which][index] for which, index in self.items[rows].tolist()]
        return _collate(items, "A Dataset")[0]

    def select(self, rows: np.ndarray) -> "DatasetRows":
        """Some rows, still unread."""
        return DatasetRows(self.datasets, self.items[rows], self.fingerprint, self.example)

    def join(self, others: Sequence[OnDemand]) -> "DatasetRows":
        """These rows followed by the others'."""
        datasets, items, fingerprint = list(self.datasets), [self.items], self.fingerprint
        for other in others:
            assert isinstance(other, DatasetRows)
            items.append(other.items + np.array([len(datasets), 0]))
            datasets += other.datasets
            fingerprint += other.fingerprint
        return DatasetRows(datasets, np.concatenate(items), fingerprint, self.example)

    def layouts(self) -> dict[str, Layout]:
        """What one row looks like."""
        return self.example

    def digest(self) -> bytes:
        """A fingerprint of the rows."""
        return self.fingerprint + self.items.tobytes()


def read_datasets(datasets: Mapping[Any, Any], names: Mapping[Any, str]) -> dict[Any, Samples]:
    """Read each dataset once for its targets. Keep the inputs too, if all are fixed and fit."""
    found, held, room = {}, dict[Any, list[Inputs]](), HELD_IN_MEMORY
    for key, dataset in datasets.items():
        if not hasattr(dataset, "__len__") or not len(dataset):
            raise CoveyError(f"{names[key]}: the Dataset must have a length above 0.")
        targets, digest = [], xxh3_128()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for inputs, target, drew in _chunks(dataset, names[key]):
                targets.append(target)
                for array in inputs.values():
                    digest.update(array.tobytes())
                    room -= array.nbytes
                room = -1 if drew else room
                held.setdefault(key, []).append(inputs)
                if room < 0:
                    held.clear()
        items = np.arange(len(dataset))[:, None] * np.array([0, 1])
        example = {name: layout(array) for name, array in inputs.items()}
        rows = DatasetRows([dataset], items, digest.digest(), example)
        found[key] = Samples(rows, np.concatenate(targets))
    for key in list(held):
        chunks = held.pop(key)
        x = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        found[key] = Samples(x, found[key].y)
    return found


def _chunks(dataset: Any, name: str) -> Iterator[tuple[Inputs, np.ndarray, bool]]:
    """Inputs and targets by the chunk, with whether reading them drew random numbers."""
    shapes = None
    for start in range(0, len(dataset), _CHUNK):
        rows = range(start, min(start + _CHUNK, len(dataset)))
        with _following_torch():
            before = _random_states()
            inputs, target = _collate([dataset[row] for row in rows], name)
            drew = _random_states() != before
            if start == 0:  # a generator of the dataset's own shows only in what it returns
                again, _ = _collate([dataset[row] for row in rows], name)
                drew |= not all(np.array_equal(inputs[key], again[key]) for key in inputs)
        shapes = shapes or [array.shape[1:] for array in (*inputs.values(), target)]
        if shapes != [array.shape[1:] for array in (*inputs.values(), target)]:
            raise CoveyError(f"{name}: the Dataset's items differ in shape. Pad or crop them.")
        yield inputs, target, drew


def _collate(items: list[Any], name: str) -> tuple[Inputs, np.ndarray]:
    inputs, targets = zip(*(separate(item, name) for item in items), strict=True)
    try:
        x, y = (
            torch.utils.data.default_collate([*inputs]),
            torch.utils.data.default_collate([*targets]),
        )
    except (RuntimeError, TypeError) as error:
        raise CoveyError(
            f"{name}: the Dataset's items do not stack into a batch: {error}"
        ) from None
    return as_inputs(x, name), as_targets(y, name)


def _random_states() -> tuple[object, ...]:
    return global_states(), torch.get_rng_state().numpy().tobytes()


def _following_torch() -> AbstractContextManager[None]:
    return seeded_globals(int(torch.randint(2**32, ())))
