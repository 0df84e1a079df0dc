"""Clients that are given from Python: arrays or datasets, alone, in a list or by name."""

from collections.abc import Mapping
from typing import Any

from covey.data import arrays
from covey.data.samples import ClientData, Samples
from covey.errors import CoveyError


def add_given(clients: dict[str, ClientData], given: Mapping[str, Any]) -> dict[str, ClientData]:
    """Add the samples that are `given` by split to these clients."""
    parts = {
        (name, split): part
        for split, value in given.items()
        for name, part in _by_client(value, "all" if split == "train" else split).items()
    }
    names = {key: f"Client {key[0]!r} ({key[1]})" for key in parts}
    found: dict[tuple[str, str], Samples] = {}
    if datasets := {key: part for key, part in parts.items() if _is_dataset(part)}:
        from covey.data.datasets import read_datasets

        found = read_datasets(datasets, names)
    for (name, split), part in parts.items():
        samples = found.get((name, split)) or arrays.as_samples(part, names[name, split])
        if not len(samples):
            raise CoveyError(f"{names[name, split]} has no samples. Leave it out.")
        clients.setdefault(name, {})[split] = samples
    return clients


def _by_client(value: Any, alone: str) -> dict[str, Any]:
    """Clients come as a dict by name, or a list. Anything else is one set of samples."""
    if isinstance(value, Mapping) and all(map(_is_client, value.values())):
        return {str(name): part for name, part in value.items()}
    if isinstance(value, list) and all(map(_is_client, value)):
        return {f"client-{number + 1}": part for number, part in enumerate(value)}
    return {alone: value}


def _is_client(value: Any) -> bool:
    pair = isinstance(value, tuple | list) and len(value) == 2
    return pair or isinstance(value, Mapping) or _is_dataset(value)


def _is_dataset(value: Any) -> bool:
    if hasattr(value, "batch_sampler"):
        raise CoveyError("Pass the DataLoader's .dataset; training.batch_size sets the batches.")
    plain = isinstance(value, tuple | list | str | Mapping) or hasattr(value, "__array__")
    return hasattr(value, "__getitem__") and not plain
