"""A whole round under each strategy and safeguard, and the robust rules alone."""

from functools import cache, partial
from statistics import median
from types import SimpleNamespace

import torch

from covey import strategies
from covey.clients.runtime import tuned
from covey.experiment.strategy_settings import NAMES
from covey.models.state import Model, Role
from timings import Case, Work, inputs

_BUDGET = {"noise_multiplier": 1, "classes": [0, 1, 2, 3]}
_ROUNDS = {
    **{name: {"strategy": {"name": name}, "training": {"momentum": 0.9}} for name in NAMES},
    "privacy by client": {"privacy": _BUDGET},
    "privacy by client, noise there": {"privacy": _BUDGET | {"noise": "clients"}},
    "privacy by record": {"privacy": _BUDGET | {"unit": "record"}},
    "compression int8": {"compression": {"preset": "int8"}},
    "compression max": {"compression": {"preset": "max"}},
    "compression to 10%": {"compression": {"keep": 0.1}},
}
_RULES = {
    "sdta": strategies.Truncated(),
    "sd-fedavg": strategies.SimilarityDriven(),
    "median": strategies.Median(),
    "trimmed-mean": strategies.TrimmedMean(),
    "krum": strategies.Krum(),
}
_SHAPES = {"0.weight": (200, 399), "0.bias": (200,), "2.weight": (99, 200), "2.bias": (200,)}


def a_round(settings: dict, data: dict, **arguments: object) -> Work:
    """The median round after the first, with its checkpoint."""

    def work() -> float:
        result = inputs.run({"rounds": 4} | settings, data, **arguments)
        return median(record["seconds"] for record in result.rounds[1:])

    return work


def training(settings: dict, times: int) -> Work:
    """A small dense model, so that the method's own cost shows."""
    return a_round(settings, inputs.clients(10 * times))


def scoring(clients: int, samples: int, times: int) -> Work:
    """One client trains on one batch, so the round is all validation."""
    held = inputs.clients(clients * times, samples)
    return a_round({}, inputs.clients(1, 32), validation=held)


def storing(times: int) -> Work:
    """One batch again, so the round is the moving and storing of weights and Adam's state."""
    model = inputs.DENSE | {"hidden": [300, 270 * times]}
    return a_round({"model": model, "strategy": {"name": "fedadam"}}, inputs.clients(1, 4))


def resuming(times: int) -> Work:
    """Read every client's state back, and finish a run that has no round left."""
    settings, data = {"rounds": 1, "strategy": {"name": "scaffold"}}, inputs.clients(10 * times, 32)
    return partial(inputs.run, settings, data, out=inputs.run(settings, data).path, resume=True)


@cache
def _updates(count: int) -> strategies.Updates:
    change = {name: torch.randn(count, *shape) for name, shape in _SHAPES.items()}
    return strategies.Updates([f"c{number}" for number in range(count)], [1] * count, change)


def combining(rule: strategies.Rule, times: int) -> Work:
    """With torch on one thread, as it is in a run. Krum's product takes NumPy's threads."""
    updates, start = _updates(100 * times), {k: torch.randn(it) for k, it in _SHAPES.items()}
    model = Model(start, dict.fromkeys(start, Role("parameter", "shared")))

    @tuned(1, "cpu")
    def work() -> None:
        rule.combine(updates, model, {}, SimpleNamespace(everyone=updates.clients, record={}))

    return work


CASES = [
    *(
        Case(f"round {name}", "10 clients of 200 samples", partial(training, own), warm=False)
        for name, own in _ROUNDS.items()
    ),
    *(
        Case(f"combine {name}", "100 updates of 100,000 parameters", partial(combining, rule))
        for name, rule in _RULES.items()
    ),
    Case("evaluate many clients", "100 clients of 20", partial(scoring, 100, 20), warm=False),
    Case("evaluate many samples", "2 clients of 10,000", partial(scoring, 2, 10_000), warm=False),
    Case("checkpoint", "100,000 parameters", storing, warm=False),
    Case("checkpoint resumed", "10 clients with state", resuming, warm=False),
]
