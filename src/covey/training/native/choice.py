"""Whether a trainer's steps run in compiled code. That follows from shapes, never from timing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from covey.training.engine import LIMITS, Engine
from covey.training.optimizers import Optimizer
from covey.training.stacking_rules import stacked
from covey.updates.drift import Drift

if TYPE_CHECKING:
    from covey.training.native.runner import Runner

# A step's overhead, in units of what one trained tensor adds, and the least of it in a round that
# soon repays loading Numba.
_A_STEP, _LEAST_OVERHEAD = 8, 900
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
        or sum(steps) * (_A_STEP + len(engine.trained)) < _LEAST_OVERHEAD
    ):
        return None
    from covey.training.native.runner import Runner

    runner, values = Runner(engine, step), {k: engine.own[k][None] for k in engine.trained}
    usual = runner.routine(engine.usual_size, Optimizer.start(settings, values, {}, Drift(), ()))
    if not usual:
        return None
    # Stacking would make each of these calls once for all the clients that step together.
    calls = sum(not call.random and stacked(call) is not None for call in usual.calls)
    if calls * min(small.clients, sum(steps) / max(steps)) > 2 * (usual.length + calls):
        return None
    engine.fit_cohorts(usual.footprint)
    return runner
