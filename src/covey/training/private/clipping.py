"""The sum of a batch's gradients, each record's cut down to a bound, for any model.

Opacus gives the per-record gradients, for one client at a time.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from covey.errors import CoveyError, missing_extra
from covey.models.network import Network
from covey.models.state import Tensors
from covey.training.batches import TARGET, Rows
from covey.training.objective import Objective
from covey.training.streams import Streams
from covey.updates.privacy import clip_factors
from covey.updates.updates import norms

_BYTES_AT_ONCE = 64 << 20  # of per-record gradients


def summed_loss(objective: Objective, output: Any, y: torch.Tensor) -> torch.Tensor:
    """The sum of each record's own loss."""
    if not objective.users_loss:
        return objective.loss(output, y) * len(y)

    def alone(row: int) -> Any:  # a user's loss might otherwise compare records
        part = tree_map_only(torch.Tensor, lambda t: t[row : row + 1], output)
        return objective.loss(part, y[row : row + 1])

    return torch.stack([alone(row) for row in range(len(y))]).sum()


class Clipper:
    """Works on its own copy of the module, and refuses one whose records do not stay apart.

    Attributes:
        at_once: The most records of one client to give to `add`.
    """

    def __init__(
        self, objective: Objective, trained: Sequence[str], bound: float, example: Rows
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
        self._network = Network(deepcopy(objective.network.module), objective.network.problem)
        self._objective = Objective(self._network, objective.settings, objective.users_loss)
        self._network.module.requires_grad_(False)
        for layer in self._network.module.modules():
            if vars(layer).get("inplace") is True:
                vars(layer)["inplace"] = False  # torch refuses that beside Opacus's hooks
        own, self._bound = self._network.tensors(), bound
        self._trained = {name: own[name].requires_grad_() for name in trained}
        faults = ModuleValidator.validate(self._network.module.train())
        if faults or any(norm.weight is None for norm in self._objective.norms):
            reason = str(faults[0]).split(". ")[0] if faults else "BatchNorm mixes records"
            raise CoveyError(
                f"Record-level privacy cannot train this model: {reason}. Use GroupNorm for "
                "BatchNorm and opacus.layers for recurrent layers, or privacy.unit = 'client'."
            )
        self._pins = self._network.pin()
        self._hooked = GradSampleModule(self._network.module, loss_reduction="sum", strict=False)
        self.at_once = max(1, _BYTES_AT_ONCE // sum(t.nbytes for t in self._trained.values()))
        self._check(example)

    def most_clients(self, records: float) -> int:
        """How many clients can step together, if each draws about so many records."""
        return 1

    def add(
        self, sums: Tensors, state: Tensors, batch: Tensors, sizes: list[int], streams: Streams
    ) -> None:
        """Add the batch's clipped gradients at `state`. Both it and `sums` have an axis of clients.

        Whatever `forward` writes has no noise, so it stays in the copy, and is overwritten.
        """
        self._network.load({name: tensor[0] for name, tensor in state.items()})
        each = self._per_record(batch)
        lengths = norms(each.values())
        if not lengths.isfinite().all():
            each = {name: gradients.nan_to_num(0, 0, 0) for name, gradients in each.items()}
        factors = clip_factors(lengths, self._bound)
        for name, gradients in each.items():
            sums[name] += torch.tensordot(factors.to(gradients), gradients, 1)

    def _per_record(self, batch: Tensors) -> Tensors:
        for tensor in self._trained.values():
            tensor.grad = tensor.grad_sample = None  # type: ignore[attr-defined]
        with _differentiating():
            summed_loss(self._objective, self._network(batch), batch[TARGET]).backward()
        self._network.reclaim(self._pins)
        found = {name: getattr(t, "grad_sample", None) for name, t in self._trained.items()}
        return {name: each for name, each in found.items() if each is not None}

    def _check(self, rows: Rows) -> None:
        """A record's gradient must not depend on the others, or clipping bounds nothing."""
        saved, found = {k: t.detach().clone() for k, t in self._network.tensors().items()}, []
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


@contextmanager
def _differentiating() -> Iterator[None]:
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        yield
