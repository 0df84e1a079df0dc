"""DP-SGD: Poisson batches, a bound on each record's gradient, and noise.

See Abadi et al., "Deep Learning with Differential Privacy". Each client's batches, dropout,
augmentation and noise come from the run's secret, whichever cohort it trains in. The optimiser is
the usual one.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from covey.experiment.safeguards import COUNT_NOISE, Privacy
from covey.models.state import Tensors
from covey.privacy.secret import Secret, gaussian
from covey.randomness import seeded_globals
from covey.training.batches import Rows, concatenate
from covey.training.objective import Objective
from covey.training.optimizers import Optimizer
from covey.training.private.clipping import Clipper
from covey.training.private.dense_clipping import DenseClipper, dense_layers
from covey.training.streams import Streams
from covey.training.trainer import Job, Trained
from covey.updates.updates import per_client

_FREE_PADDING = 32  # records; beyond these, a cohort's batches are padded to at most double


class PrivateTrainer:
    """Takes the trainer's place under record-level privacy."""

    def __init__(
        self,
        objective: Objective,
        clients: Mapping[str, Rows],
        frozen: frozenset[str],
        privacy: Privacy,
        secret: Secret,
    ) -> None:
        self._objective, self._clients = objective, clients
        self._privacy, self._secret = privacy, secret
        self._trained = [
            name
            for name, tensor in objective.network.tensors().items()
            if isinstance(tensor, torch.nn.Parameter) and name not in frozen
        ]
        common, largest = (objective, self._trained, privacy.clip), max(clients.values(), key=len)
        layers = dense_layers(objective)
        self._clipper = DenseClipper(*common, layers) if layers else Clipper(*common, largest)
        self._alone = objective.augment or not all(rows.resident for rows in clients.values())

    def cohorts(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Group clients of like size, as far as the model allows."""
        records = {name: self._privacy.sample_rate * len(self._clients[name]) for name in names}
        cohort: list[str] = []
        for name in sorted(names, key=lambda name: -records[name]):
            if cohort:
                most = records[cohort[0]]
                full = self._alone or len(cohort) >= self._clipper.most_clients(most)
                if full or most > 2 * records[name] + _FREE_PADDING:
                    yield cohort
                    cohort = []
            cohort.append(name)
        if cohort:
            yield cohort

    @torch.no_grad()
    def train(self, cohort: Sequence[str], job: Job) -> Trained:
        """Take a number of steps that does not depend on the data. Buffers do not change."""
        privacy, settings, network = (
            self._privacy,
            self._objective.settings,
            self._objective.network,
        )
        assert privacy.noise_multiplier
        ends = {k: t.clone(memory_format=torch.contiguous_format) for k, t in job.start.items()}
        state = {name: tensor.detach()[None] for name, tensor in network.tensors().items()} | ends
        values = {name: ends[name] for name in self._trained}
        optimizer = Optimizer.start(settings, values, job.start, job.drift, job.local)

        counts = [len(self._clients[name]) for name in cohort]
        rows = concatenate([self._clients[name] for name in cohort])
        noisy = torch.tensor(list(map(self._noisy_count, cohort)), dtype=torch.float64)
        expected = (privacy.sample_rate * noisy).to(network.device, network.dtype)
        randoms = [self._secret.generator("steps", *job.moment, name) for name in cohort]
        # With known dropout masks, one more record would shift the masks of all the others.
        seeds = [int(random.integers(2**63)) for random in randoms]
        (streams := Streams(seeds, network.device)).use(0)
        with seeded_globals(seeds[0]):
            for number in range(1, settings.steps(privacy.steps_an_epoch) + 1):
                seen, parts = state | job.as_sent(values), list(self._draw(counts, randoms))
                sums = _noise(values, privacy.noise_multiplier * privacy.clip, randoms)
                for index, sizes in parts:
                    batch = rows.take(index.to(network.device))
                    if augment := self._objective.augment:
                        batch = augment(batch, randoms)
                    self._clipper.add(sums, seen, batch, sizes, streams)
                means = {name: it.div_(per_client(expected, it)) for name, it in sums.items()}
                optimizer.step(means, number, job.lr)
        return Trained(ends, {}, {})

    def _noisy_count(self, name: str) -> float:
        spread = COUNT_NOISE * (self._privacy.noise_multiplier or 0)
        noise = self._secret.generator("count", name).normal(0, spread)
        return max(len(self._clients[name]) + noise, spread)

    def _draw(
        self, counts: list[int], randoms: list[np.random.Generator]
    ) -> Iterator[tuple[torch.Tensor, list[int]]]:
        """One step's records in parts: each client's rows, padded with its first, and how many."""
        drawn = [
            np.flatnonzero(random.random(count) < self._privacy.sample_rate)
            for count, random in zip(counts, randoms, strict=True)
        ]
        for first in range(0, max(map(len, drawn)), self._clipper.at_once):
            parts = [own[first : first + self._clipper.at_once] for own in drawn]
            sizes = list(map(len, parts))
            index = np.repeat(np.cumsum([0, *counts[:-1]])[:, None], max(sizes), axis=1)
            for client, part in enumerate(parts):
                index[client, : len(part)] += part
            yield torch.from_numpy(index.ravel()), sizes


def _noise(like: Tensors, deviation: float, randoms: list[np.random.Generator]) -> Tensors:
    """For stacked tensors, each client's row from its own generator."""
    rows = [tensor[0].flatten() for tensor in like.values()]
    whole = torch.cat(rows)
    noise = torch.stack([gaussian(whole, deviation, random) for random in randoms])
    parts = zip(like.items(), noise.split(list(map(len, rows)), dim=1), strict=True)
    return {name: part.to(it).reshape(it.shape).contiguous() for (name, it), part in parts}
