"""Which layers of a network can gain units, and how."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from covey.errors import CoveyError
from covey.models.building import try_out
from covey.models.network import Network
from covey.models.state import Tensors

_GROWING = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Link:
    """A hidden layer and the one that reads it, by the names of their tensors.

    Attributes:
        incoming: The layer's weight, and its bias if it has one.
        alongside: Other tensors with an entry for each unit: those of its BatchNorm.
        outgoing: The next layer's weight.
        upto: Every tensor of this layer and of those before it.
        width: The number of units at the start.
    """

    incoming: tuple[str, ...]
    alongside: tuple[str, ...]
    outgoing: str
    upto: tuple[str, ...]
    width: int

    @property
    def names(self) -> tuple[str, ...]:
        """Every tensor that a new unit changes."""
        return (*self.incoming, *self.alongside, self.outgoing)

    def grown(self, tensors: Tensors, donors: list[tuple[Tensors, int]]) -> Tensors:
        """The tensors that change when each donor's unit is appended, with its outgoing weights."""
        wider = {
            name: torch.cat([tensors[name], *(own[name][unit, None] for own, unit in donors)])
            for name in (*self.incoming, *self.alongside)
        }
        # After a flatten, the next layer reads a channel at each of its positions.
        block = tensors[self.outgoing].shape[1] // len(tensors[self.incoming[0]])
        columns = [own[self.outgoing].narrow(1, unit * block, block) for own, unit in donors]
        return wider | {self.outgoing: torch.cat([tensors[self.outgoing], *columns], 1)}


def links(network: Network) -> list[Link]:
    """The layers that can grow, in the order in which they run.

    A layer can if giving it a silent unit leaves the network's output as it was. That holds in a
    chain, and not across a residual sum, a fixed reshape or a norm over all units.
    """
    called, names = _running_order(network), list(network.tensors())

    def owned(layers: list[tuple[str, nn.Module]]) -> tuple[str, ...]:
        prefixes = {prefix for prefix, _ in layers}
        return tuple(name for name in names if name.rpartition(".")[0] in prefixes)

    places = [place for place, (_, layer) in enumerate(called) if isinstance(layer, _GROWING)]
    found = []
    for here, there in pairwise(places):
        norms = [entry for entry in called[here:there] if isinstance(entry[1], _BatchNorm)]
        alongside = tuple(name for name in owned(norms) if network.tensors()[name].ndim)
        incoming, outgoing = owned(called[here : here + 1]), f"{called[there][0]}.weight"
        if incoming and outgoing in names:
            width = len(network.tensors()[incoming[0]])
            found.append(Link(incoming, alongside, outgoing, owned(called[:there]), width))
    return [link for link in found if _can_grow(network, link)]


def _running_order(network: Network) -> list[tuple[str, nn.Module]]:
    called: list[tuple[str, nn.Module]] = []
    handles = [
        layer.register_forward_hook(lambda layer, *_, name=name: called.append((name, layer)))
        for name, layer in network.module.named_modules()
    ]
    try_out(network)
    for handle in handles:
        handle.remove()
    return called


@torch.no_grad()
def _can_grow(network: Network, link: Link) -> bool:
    trial = Network(deepcopy(network.module), network.problem)
    tensors = trial.tensors()
    silent = tensors | {link.outgoing: torch.zeros_like(tensors[link.outgoing])}
    try:
        trial.load(link.grown(tensors, [(silent, 0)]))
        return torch.allclose(try_out(trial), try_out(network), rtol=1e-4, atol=1e-6)
    except (CoveyError, RuntimeError):
        return False
