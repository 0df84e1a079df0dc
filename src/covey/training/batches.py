"""A client's samples as tensors, and the order in which a cohort steps through them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from covey.data.images.rows import PixelRows
from covey.data.samples import Samples, join
from covey.experiment.schema import Training
from covey.models.network import Network
from covey.models.state import Tensors

TARGET = "/target"
"""The key of the targets in a batch. The other keys are the model's inputs."""

_MOST_FOR_A_GPU = 1 << 28  # pixel values of a whole set of images, which become 1 GB of floats
_FEW_SIZES, _MOST_SIZES = 32, 256  # of batch, each with a recording that costs about 50 steps
_OFTEN = 8  # steps a round


class Rows:
    """Samples, encoded for one network and held on its device."""

    resident = True
    fixed = True
    """Whether a row is the same at every reading. A user's `Dataset` may augment."""

    def __init__(self, columns: Tensors) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[TARGET])

    def take(self, rows: torch.Tensor) -> Tensors:
        """A batch. It is a copy, so a model may overwrite its input."""
        return {key: column.index_select(0, rows) for key, column in self.columns.items()}


class FetchedRows(Rows):
    """Samples whose inputs are read and encoded batch by batch."""

    resident = False

    def __init__(self, samples: Samples, network: Network, targets: torch.Tensor) -> None:
        super().__init__({TARGET: targets})
        self.samples, self.network = samples, network
        self.fixed = isinstance(samples.x, PixelRows)

    def take(self, rows: torch.Tensor) -> Tensors:
        """A batch, freshly read."""
        inputs = self.samples.inputs(rows.numpy(force=True))
        return self.network.encode_inputs(inputs) | super().take(rows)


def encode(samples: Samples, network: Network) -> Rows:
    """Make samples ready for a network."""
    x, targets = samples.x, network.encode_targets(samples.y)
    if isinstance(x, PixelRows) and network.device.type == "cuda":
        sizes = (it.size if isinstance(it, np.ndarray) else it.stat().st_size for it in x.stores)
        if sum(sizes) <= _MOST_FOR_A_GPU:  # a GPU would wait for each batch to be read
            x = x.fetch(np.arange(len(samples)))
    if not isinstance(x, dict):
        return FetchedRows(samples, network, targets)
    return Rows(network.encode_inputs(x) | {TARGET: targets})


def concatenate(cohort: Sequence[Rows]) -> Rows:
    """The rows of several clients, one after the other."""
    if len(cohort) == 1:
        return cohort[0]
    columns = {key: torch.cat([rows.columns[key] for rows in cohort]) for key in cohort[0].columns}
    if fetched := [rows for rows in cohort if isinstance(rows, FetchedRows)]:
        return FetchedRows(
            join([it.samples for it in fetched]), fetched[0].network, columns[TARGET]
        )
    return Rows(columns)


def batch_sizes(samples: int, size: int, avoid_one: bool) -> list[int]:
    """The batches of one epoch. With `avoid_one`, a lone last sample joins the batch before.

    >>> batch_sizes(9, 4, avoid_one=False), batch_sizes(9, 4, avoid_one=True)
    ([4, 4, 1], [4, 5])
    """
    sizes = [size] * (samples // size) + [samples % size] * (samples % size > 0)
    if avoid_one and len(sizes) > 1 and sizes[-1] == 1 < size:
        sizes[-2:] = [size + 1]
    return sizes


def round_sizes(samples: int, settings: Training, avoid_one: bool) -> list[int]:
    """The batches of one round: those of each epoch, or the first of them for part of an epoch.

    >>> [round_sizes(9, Training(epochs=it, batch_size=4), False) for it in (2, 0.6)]
    [[4, 4, 1, 4, 4, 1], [4, 4]]
    """
    epoch = batch_sizes(samples, settings.batch_size, avoid_one)
    return list(islice(cycle(epoch), settings.steps(len(epoch))))


def common_sizes(samples: Iterable[int], settings: Training, avoid_one: bool) -> set[int]:
    """The sizes of batch that come up most in a round of clients with so many samples.

    They follow from all the clients, and not from those met so far, so a resumed run is the same.

    >>> common_sizes([9, 6], Training(batch_size=4), False)
    {1, 2, 4}
    >>> len(common_sizes(range(1, 5000), Training(batch_size=1000), False))
    32
    """
    steps = Counter[int]()
    for count, clients in sorted(Counter(samples).items()):
        for size, times in Counter(round_sizes(count, settings, avoid_one)).items():
            steps[size] += clients * times
    ranked = enumerate(steps.most_common(_MOST_SIZES))
    return {size for place, (size, times) in ranked if place < _FEW_SIZES or times >= _OFTEN}


def shuffled(samples: int, visits: int, random: np.random.Generator) -> np.ndarray:
    """So many rows, in a fresh order for each epoch."""
    epochs = range(0, visits, samples)
    return np.concatenate([random.permutation(samples) for _ in epochs])[:visits]


class Step(NamedTuple):
    """The `number`-th step, counted from 1, of the neighbouring clients `first` to `stop`."""

    number: int
    first: int
    stop: int
    size: int
    rows: torch.Tensor
    """Positions in the cohort's concatenated rows: `size` for each client in turn."""


def in_turn(order: np.ndarray, sizes: list[int], client: int, most_rows: int) -> Iterator[Step]:
    """One client's steps, where those of a size come together, up to so many of its own rows.

    >>> [(it.number, len(it.rows)) for it in in_turn(np.arange(14), [4, 4, 4, 2], 0, 9)]
    [(1, 8), (3, 4), (4, 2)]
    """
    number, position = 1, 0
    for size, run in groupby(sizes):
        left = len(list(run))
        while count := min(left, max(1, most_rows // size)):
            rows = torch.from_numpy(order[position : position + count * size])
            yield Step(number, client, client + 1, size, rows)
            number, position, left = number + count, position + len(rows), left - count


def size_table(sizes: Sequence[list[int]]) -> np.ndarray:
    """The size of each client's batch at each step, as `[steps, clients]`, or 0 once it is done."""
    table = np.zeros((max(map(len, sizes)), len(sizes)), int)
    for client, own in enumerate(sizes):
        table[: len(own), client] = own
    return table


def schedule(
    orders: Sequence[np.ndarray], sizes: Sequence[list[int]], device: torch.device
) -> Iterator[Step]:
    """Step a cohort in lockstep. Neighbours whose next batches are the same size step together.

    Nothing is padded, so each client takes exactly the steps that it would take alone.

    Args:
        orders: For each client, the rows of all its batches, end to end.
        sizes: For each client, the size of each batch.
    """
    ticks = np.concatenate([np.repeat(np.arange(len(own)), own) for own in sizes])
    rows = torch.from_numpy(np.concatenate(orders)[ticks.argsort(kind="stable")]).to(device)
    position = 0
    for number, tick in enumerate(size_table(sizes).tolist(), start=1):
        first = 0
        for size, run in groupby(tick):
            clients = len(list(run))
            if size:
                end = position + clients * size
                yield Step(number, first, first + clients, size, rows[position:end])
                position = end
            first += clients
