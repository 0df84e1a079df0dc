"""Whether a trainer's steps run in compiled code. That follows from shapes, never from timing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from covey.training.engine import LIMITS, Engine
from covey.training.optimizers import Optimizer
from covey.training.recurrent.operation import RECURRENCE
from covey.training.stacked.rules import stacked
from covey.updates.drift import Drift

if TYPE_CHECKING:
    from covey.training.native.runner import Runner

_FEWEST_OPERATIONS = 2500  # in a round, whose overhead soon repays loading Numba
_FOR_AN_UPDATE = 3  # operations of the optimiser on each tensor
_MOST_WEIGHTS, _MOST_STEP = 16 << 20, 256 << 20  # bytes, beyond which overhead no longer counts


def find_runner(engine: Engine, steps: Sequence[int]) -> "Runner | None":
    """A runner, if it pays for clients that take so many steps a round."""
    network, settings, small = engine.objective.network, engine.objective.settings, LIMITS["cpu"]
    # The machine uses one thread, which loses to several on all but small models.
    threads = torch.get_num_threads() > 1
    weights, step = (small.weights, small.step) if threads else (_MOST_WEIGHTS, _MOST_STEP)
    if (
        engine.device.type != "cpu"
        or network.dtype not in (torch.float32, torch.float64)
        or settings.precision != "float32"
        or engine.weights > weights
    ):
        return None
    plain = engine.attempt(lambda: engine.plain_tape(engine.usual_size, step))
    updates = _FOR_AN_UPDATE * len(engine.trained)
    if not plain or sum(steps) * (len(plain.operations) + updates) < _FEWEST_OPERATIONS:
        return None
    from covey.training.native.runner import Runner

    runner, values = Runner(engine, step), {k: engine.own[k][None] for k in engine.trained}
    usual = runner.routine(engine.usual_size, Optimizer.start(settings, values, {}, Drift(), ()))
    if not usual:
        return None
    # Stacking would make each of these calls once for all the clients that step together.
    slow = [call for call in usual.calls if call.function is not RECURRENCE]
    calls = sum(not call.random and stacked(call) is not None for call in slow)
    if calls * min(small.clients, sum(steps) / max(steps)) > 2 * (usual.length + calls):
        return None
    engine.fit_cohorts(usual.footprint)
    return runner
