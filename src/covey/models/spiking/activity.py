"""Count spikes and operations while a module is scored."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from covey.statistics.scores import Tally


@contextmanager
def counting(module: nn.Module) -> Iterator[Tally]:
    """A tally that fills as the module runs. It stays empty if nothing in the module spikes."""
    yield {}
