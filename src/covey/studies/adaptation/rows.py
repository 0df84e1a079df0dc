"""Know samples again by their content, and draw whole recordings from them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from xxhash import xxh3_64

from covey.data import splits
from covey.data.samples import TEST, ClientData, Samples, join
from covey.experiment.split_settings import Split
from covey.statistics.holdings import SPLITS
from covey.text import natural

Clients = dict[str, ClientData]

_BLOCK = 256


def marks(samples: Samples) -> np.ndarray:
    """A fingerprint of each row's inputs, which a new name or folder does not change."""
    digests = [xxh3_64() for _ in range(len(samples))]
    for start in range(0, len(samples), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(samples)))
        for array in samples.inputs(block).values():
            for row, values in zip(block, array, strict=True):
                digests[row].update(values.tobytes())
    return np.array([digest.intdigest() for digest in digests], np.uint64)


def marks_in(parts: Iterable[Samples]) -> set[int]:
    """The fingerprints of all these rows."""
    return {mark for samples in parts for mark in marks(samples).tolist()}


def without(samples: Samples, known: set[int]) -> Samples:
    """Leave out the recordings that are among `known`, or the rows if there are no recordings."""
    found = np.array([mark in known for mark in marks(samples).tolist()], bool)
    _, unit = samples.units()
    # Single rows can be equal by chance, in an idle window or where features take few values.
    if samples.recording is None and found.mean() < 0.5:
        return samples
    seen = np.bincount(unit, found) >= np.bincount(unit) / 2
    return samples.select(np.flatnonzero(~seen[unit]))


def draw(parts: Sequence[tuple[str, Samples]], share: float, seed: int) -> list[np.ndarray]:
    """For each part, which rows are in a share of the recordings that has the classes' proportions.

    Parts of one name are drawn together, and so are copies.
    """
    labels: dict[str, object] = {}
    originals: dict[bytes, str] = {}
    names = []
    for name, samples in parts:
        (first, unit), classes = samples.units(), samples.labels()
        content = np.zeros(len(first), np.uint64)
        np.add.at(content, unit, marks(samples))
        own = [originals.setdefault(it.tobytes(), f"{name}/{n}") for n, it in enumerate(content)]
        for key, row in zip(own, first, strict=True):
            labels.setdefault(key, None if classes is None else classes[row].item())
        names.append((own, unit))
    how = Split().model_copy(update={"test": share})
    sides = splits.draw([*labels], [*labels.values()], seed, how, True) if 0 < share < 1 else None
    taken = dict.fromkeys(labels, share == 1)
    if sides is not None:
        taken = dict(zip(labels, (sides == TEST).tolist(), strict=True))
    return [np.array([taken[key] for key in own])[unit] for own, unit in names]


def repeated(samples: Samples, times: int) -> Samples:
    """Each row so many times."""
    return samples.select(np.repeat(np.arange(len(samples)), times))


def gather(parts: Iterable[tuple[str, str, Samples]]) -> Clients:
    """Clients, from samples that each come with their client and split."""
    held: dict[str, dict[str, list[Samples]]] = {}
    for client, split, samples in parts:
        if len(samples):
            held.setdefault(client, {}).setdefault(split, []).append(samples)
    return {
        client: {split: join(held[client][split]) for split in SPLITS if split in held[client]}
        for client in sorted(held, key=natural)
    }


def parts_of(clients: Mapping[str, ClientData], *which: str) -> list[tuple[str, str, Samples]]:
    """Some splits of every client, as `gather` takes them."""
    return [(name, it, data[it]) for name, data in clients.items() for it in which if it in data]


def count(clients: Mapping[str, ClientData], *which: str) -> int:
    """The recordings in some splits, or the rows where there are no recordings."""
    return sum(len(samples.units()[0]) for _, _, samples in parts_of(clients, *which))
