"""Deal pooled data out to simulated clients."""

from itertools import pairwise

import numpy as np

from covey.data.deferred import selection
from covey.data.samples import ClientData, Samples, join
from covey.data.splits import commonest
from covey.errors import CoveyError
from covey.experiment.split_settings import Partition
from covey.randomness import generator
from covey.statistics.holdings import SPLITS


def partition(
    clients: dict[str, ClientData], how: Partition, seed: int, across_splits: bool = False
) -> dict[str, ClientData]:
    """Pool each split and deal it out again. Recordings stay whole, and in their split.

    Every split is dealt in the same proportions, so a client is tested on data like its own. With
    `across_splits`, a recording's number means the same in every split, and stays with one client.
    """
    pooled = {
        split: join(parts)
        for split in SPLITS
        if (parts := [data[split] for data in clients.values() if split in data])
    }
    strata = {split: _strata(samples, how) for split, samples in pooled.items()}
    classes = np.unique(np.concatenate(list(strata.values())))
    least = how.min_size if how.kind == "dirichlet" else 1
    if (units := len(strata["train"])) < how.clients * least:
        raise CoveyError(
            f"partition.clients: {units} training recordings or samples cannot give "
            f"{how.clients} clients {least} each. Use fewer clients."
        )
    shares = _shares(how, len(classes), generator(seed, "shares"))
    dealt: list[dict[str, np.ndarray]] = [{} for _ in range(how.clients)]
    homes: dict[tuple[str, object], int] = {}
    for split, samples in pooled.items():
        random = generator(seed, "deal", split)
        owner = _deal(np.searchsorted(classes, strata[split]), shares, random)
        if split == "train":
            _top_up(owner, how, least, random)
        if across_splits and len(keys := _recordings(clients, split)) == len(owner):
            dealt_to = zip(keys, owner.tolist(), strict=True)
            owner = np.array([homes.setdefault(*pair) for pair in dealt_to])
        for own, rows in zip(dealt, _rows_of(owner[samples.units()[1]], how.clients), strict=True):
            if len(rows):
                own[split] = rows
    return {f"client-{number}": selection(pooled, own) for number, own in enumerate(dealt, 1)}


def _recordings(clients: dict[str, ClientData], split: str) -> list[tuple[str, object]]:
    """The pooled split's recordings, in order, each by its holder and its number there."""
    own = {name: data[split].recording for name, data in clients.items() if split in data}
    return [(k, it) for k, ids in own.items() if ids is not None for it in np.unique(ids).tolist()]


def _strata(samples: Samples, how: Partition) -> np.ndarray:
    first, unit = samples.units()
    if how.kind == "iid":
        return np.zeros(len(first), int)
    if (labels := samples.labels()) is None:
        raise CoveyError(f"partition.kind {how.kind!r} needs one class a sample. Use 'iid'.")
    return commonest(labels, unit)


def _shares(how: Partition, classes: int, random: np.random.Generator) -> np.ndarray:
    """Each client's share of each class, as `[classes, clients]`."""
    if how.kind == "iid":
        return np.full((1, how.clients), 1 / how.clients)
    if how.kind == "dirichlet":
        return random.dirichlet(np.full(how.clients, how.alpha), classes)
    if not how.classes <= classes <= how.classes * how.clients:
        raise CoveyError(
            f"partition.classes: {how.clients} clients with {how.classes} each cannot hold exactly "
            f"the data's {classes} classes. Choose from {-(-classes // how.clients)} to {classes}."
        )
    holds, holders = np.zeros((classes, how.clients)), np.zeros(classes)
    for client in range(how.clients):
        least_held = np.argsort(holders + random.random(classes))
        holds[least_held[: how.classes], client] = 1
        holders += holds[:, client]
    return np.asarray(holds / holds.sum(axis=1, keepdims=True))


def _deal(labels: np.ndarray, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
    owner = np.empty(len(labels), int)
    for units, share in zip(_rows_of(labels, len(shares)), shares, strict=True):
        places = (np.arange(len(units)) + 0.5) / max(len(units), 1)
        owner[random.permutation(units)] = np.searchsorted(np.cumsum(share), places)
    return owner


def _top_up(owner: np.ndarray, how: Partition, least: int, random: np.random.Generator) -> None:
    """Move spare units to clients that are short, in one pass where redrawing might never end."""
    held = _rows_of(owner, how.clients)
    short = np.repeat(np.arange(how.clients), [max(0, least - len(units)) for units in held])
    if len(short) and how.kind == "classes":
        raise CoveyError("partition.clients: a class is too small to share. Use fewer clients.")
    spare = np.concatenate([random.permutation(units)[least:] for units in held])
    owner[random.choice(spare, len(short), replace=False)] = short


def _rows_of(groups: np.ndarray, count: int) -> list[np.ndarray]:
    order, ends = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=count).cumsum()
    return [order[start:end] for start, end in pairwise([0, *ends.tolist()])]
