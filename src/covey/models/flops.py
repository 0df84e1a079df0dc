"""Count the arithmetic of a training step."""

from collections.abc import Collection
from threading import Lock
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from covey.models.building import try_out
from covey.models.network import Network

_SWITCHES = Lock()  # torch's are global, and two threads would restore each other's change


class _Counter(TorchDispatchMode):
    """torch's own formulas. Its `FlopCounterMode` imports the compiler, which takes a second."""

    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def flops_a_sample(network: Network, trained: Collection[str]) -> float:
    """The operations in products and convolutions, forward and backward, for one sample."""
    tensors = [t for name, t in network.tensors().items() if name in trained and t.requires_grad]
    # The fused recurrent and attention kernels have no formula, and their plain forms do.
    with (
        _SWITCHES,
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        _Counter() as counter,
    ):
        output = try_out(network, with_graph=True)
        if output.requires_grad:
            torch.autograd.grad(output.sum(), tensors, allow_unused=True)
    return counter.total / len(output)
