"""Strategies, one file each, and the parts from which a user composes another."""

from collections.abc import Callable

from covey.errors import CoveyError
from covey.experiment import schema
from covey.experiment.plugins import load_function
from covey.strategies.base import Correction, Local, Round, Rule, Strategy
from covey.strategies.fedprox import Proximal
from covey.strategies.scaffold import ControlVariates
from covey.updates.drift import Drift
from covey.updates.updates import Updates

__all__ = [
    "ControlVariates",
    "Correction",
    "Drift",
    "Local",
    "Proximal",
    "Round",
    "Rule",
    "Strategy",
    "Updates",
]

BUILT_IN: dict[str, Callable[[schema.Strategy], Strategy]] = {
    "fedavg": lambda _: Strategy(),
    "fedprox": lambda settings: Strategy(Proximal(settings.mu)),
    "scaffold": lambda _: Strategy(ControlVariates()),
}


def from_settings(settings: schema.Strategy) -> Strategy:
    """The strategy that an experiment names."""
    if not settings.factory:
        return BUILT_IN[settings.name or "fedavg"](settings)
    strategy = load_function(settings.factory, "strategy.factory")()
    if not isinstance(strategy, Strategy):
        raise CoveyError("strategy.factory must return a covey.strategies.Strategy.")
    return strategy
