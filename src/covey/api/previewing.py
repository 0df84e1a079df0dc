"""A few samples to look at, with who holds what."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from covey.api.inspecting import Inspection, settings_and_data
from covey.data.loading import load_clients
from covey.data.samples import Samples
from covey.experiment.loading import Source
from covey.fleets.processes import cores
from covey.statistics.holdings import Label

_STRETCH = 168  # readings: a week of hourly loads


@dataclass(frozen=True)
class Example:
    """One training sample, before scaling. For a forecast, `x` is a stretch of the load."""

    client: str
    label: Label | None
    x: np.ndarray


@dataclass(frozen=True)
class Preview:
    """What `covey.inspect` finds, and some training samples."""

    inspection: Inspection
    examples: list[Example]


def preview(
    experiment: Source | None = None,
    *,
    data: Any = None,
    set: Mapping[str, Any] | None = None,
    count: int = 12,
) -> Preview:
    """Read the data as a run would, and pick up to `count` samples across classes and clients.

    Test samples are never picked, so that looking cannot steer a choice of settings.
    """
    settings, given = settings_and_data(experiment, set, data, None, None)
    loaded = load_clients(settings, given, settings.fleet.workers or cores())
    found = Inspection.of(loaded)
    training = {name: own["train"] for name, own in loaded.clients.items() if "train" in own}
    labels: list[Label | None] = [None]
    if found.classes and next(iter(training.values())).labels() is not None:
        labels = list(found.classes[:count])
    columns = [_picks(training, label, turn, count) for turn, label in enumerate(labels)]
    picks = (pick for row in zip_longest(*columns) for pick in row if pick)
    examples = [
        Example(name, label, _shown(training[name], row))
        for name, label, row in islice(picks, count)
    ]
    return Preview(found, examples)


def _picks(
    clients: dict[str, Samples], label: Label | None, turn: int, count: int
) -> Iterator[tuple[str, Label | None, int]]:
    """Rows of one class, spread out, from each client in turn. Each class starts at another."""
    names = list(clients)
    columns = []
    for name in names[turn % len(names) :] + names[: turn % len(names)]:
        y = clients[name].y
        rows = np.arange(len(y)) if label is None else np.flatnonzero(y == label)
        columns.append([(name, label, int(row)) for row in rows[:: max(1, len(rows) // count)]])
    return (pick for row in zip_longest(*columns) for pick in row if pick)


def _shown(samples: Samples, row: int) -> np.ndarray:
    if samples.loads is not None:
        return samples.loads["actual"][row : row + _STRETCH].copy()
    return next(iter(samples.inputs(np.array([row])).values()))[0]
