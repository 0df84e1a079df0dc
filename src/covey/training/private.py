"""DP-SGD for one client: Poisson batches, a bound on each record's gradient, and noise.

See Abadi et al., "Deep Learning with Differential Privacy". Opacus gives the per-record gradients.
The batches, any augmentation and the noise come from the run's secret. The optimiser is the
usual one.
"""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from covey.errors import CoveyError, missing_extra
from covey.experiment.safeguards import COUNT_NOISE, Privacy
from covey.models.network import Network
from covey.models.state import Tensors
from covey.privacy.secret import Secret, gaussian
from covey.randomness import seeded_globals
from covey.training.batches import TARGET, Rows
from covey.training.objective import Objective
from covey.training.optimizers import Optimizer
from covey.training.streams import Streams
from covey.training.trainer import Job, Trained
from covey.updates.privacy import clip_factors
from covey.updates.updates import norms

_BYTES_AT_ONCE = 64 << 20  # of per-record gradients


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
        # Opacus sets up logging as it is imported, unless it finds a handler. Every notice would
        # then be shown twice.
        logging.root.addHandler(placeholder := logging.NullHandler())
        try:
            from opacus import GradSampleModule
            from opacus.validators import ModuleValidator
        except ImportError:
            raise missing_extra("Record-level privacy needs Opacus", "opacus") from None
        finally:
            logging.root.removeHandler(placeholder)
        self._clients, self._privacy, self._secret = clients, privacy, secret
        self._network = Network(deepcopy(objective.network.module), objective.network.problem)
        self._objective = Objective(self._network, objective.settings, objective.users_loss)
        self._augment = objective.augment
        self._own = self._network.tensors()
        self._trained = {
            name: tensor
            for name, tensor in self._own.items()
            if isinstance(tensor, torch.nn.Parameter)
            and tensor.requires_grad_(name not in frozen).requires_grad
        }
        faults = ModuleValidator.validate(self._network.module.train())
        if faults or any(norm.weight is None for norm in self._objective.norms):
            reason = str(faults[0]).split(". ")[0] if faults else "BatchNorm mixes records"
            raise CoveyError(
                f"Record-level privacy cannot train this model: {reason}. Use GroupNorm for "
                "BatchNorm and opacus.layers for recurrent layers, or privacy.unit = 'client'."
            )
        self._pins = self._network.pin()
        self._hooks = GradSampleModule(self._network.module, loss_reduction="sum", strict=False)
        self._at_once = max(1, _BYTES_AT_ONCE // sum(t.nbytes for t in self._trained.values()))
        self._check(max(clients.values(), key=len))

    def cohorts(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Each client trains alone."""
        return ([name] for name in names)

    @torch.no_grad()
    def train(self, cohort: Sequence[str], job: Job) -> Trained:
        """Take a number of steps that does not depend on the data. Buffers do not change."""
        (name,), privacy, settings = cohort, self._privacy, self._objective.settings
        rows, device = self._clients[name], self._network.device
        self._network.load({key: tensor[0] for key, tensor in job.start.items()})
        self._network.module.train()
        values = {key: tensor.detach()[None] for key, tensor in self._trained.items()}
        optimizer = Optimizer.start(settings, values, job.start, job.drift, job.local).of(0)

        assert privacy.noise_multiplier
        spread = COUNT_NOISE * privacy.noise_multiplier
        count = max(len(rows) + self._secret.generator("count", name).normal(0, spread), spread)
        random = self._secret.generator("steps", *job.moment, name)
        # With known dropout masks, one more record would shift the masks of all the others.
        Streams([seed := int(random.integers(2**63))], device).use(0)
        with seeded_globals(seed):
            for number in range(1, settings.steps(privacy.steps_an_epoch) + 1):
                drawn = np.flatnonzero(random.random(len(rows)) < privacy.sample_rate)
                deviation = privacy.noise_multiplier * privacy.clip
                sums = {key: gaussian(t, deviation, random) for key, t in self._trained.items()}
                true = self._copy()
                seen = true | {key: tensor[0] for key, tensor in job.as_sent(values).items()}
                for part in torch.from_numpy(drawn).to(device).split(self._at_once):
                    if len(part):
                        self._network.load(seen)
                        batch = rows.take(part)
                        batch = self._augment(batch, [random]) if self._augment else batch
                        self._add_clipped(batch, sums)
                self._network.load(true)  # whatever `forward` wrote has no noise, so it is undone
                torch._foreach_div_(list(sums.values()), privacy.sample_rate * count)
                optimizer.step(sums, number, job.lr)
        tensors = {key: values.get(key, start).clone() for key, start in job.start.items()}
        return Trained(tensors, {}, {})

    def _add_clipped(self, batch: Tensors, sums: Tensors) -> None:
        each = self._per_record(batch)
        sizes = norms(each.values())
        if not sizes.isfinite().all():
            each = {name: gradients.nan_to_num(0, 0, 0) for name, gradients in each.items()}
        factors = clip_factors(sizes, self._privacy.clip)
        for name, gradients in each.items():
            sums[name] += torch.tensordot(factors.to(gradients), gradients, 1)

    def _per_record(self, batch: Tensors) -> Tensors:
        self._hooks.zero_grad(set_to_none=True)
        with _differentiating():
            self._summed_loss(batch).backward()
        self._network.reclaim(self._pins)
        found = {name: getattr(t, "grad_sample", None) for name, t in self._trained.items()}
        return {name: each for name, each in found.items() if each is not None}

    def _summed_loss(self, batch: Tensors) -> torch.Tensor:
        output, y = self._network(batch), batch[TARGET]
        if not self._objective.users_loss:
            return self._objective.loss(output, y) * len(y)

        def alone(row: int) -> Any:  # a user's loss might otherwise compare records
            part = tree_map_only(torch.Tensor, lambda t: t[row : row + 1], output)
            return self._objective.loss(part, y[row : row + 1])

        return torch.stack([alone(row) for row in range(len(y))]).sum()

    def _check(self, rows: Rows) -> None:
        """A record's gradient must not depend on the others, or clipping bounds nothing."""
        saved, found = self._copy(), []
        for others in ([1, 2], [3, 4]):
            batch = rows.take(torch.tensor([0, *others], device=self._network.device) % len(rows))
            for key, column in batch.items():
                if key != TARGET and column.is_floating_point():
                    column[1:] += others[0]
            Streams([0], self._network.device).use(0)
            found.append(self._per_record(batch))
            self._network.load(saved)
        one, other = found
        largest = max((float(each[0].abs().max()) for each in one.values()), default=0)
        for name, each in one.items():
            apart = name in other and (each[0] - other[name][0]).abs().max() <= 1e-4 * largest
            if not (apart and len(each) == 3):
                raise CoveyError(
                    f"Record-level privacy cannot train this model: the gradient of {name} does "
                    "not separate by record. Keep the batch first and its samples apart, or use "
                    "privacy.unit = 'client'."
                )

    def _copy(self) -> Tensors:
        return {name: tensor.detach().clone() for name, tensor in self._own.items()}


@contextmanager
def _differentiating() -> Iterator[None]:
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        yield
