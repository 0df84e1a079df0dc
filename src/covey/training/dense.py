"""Large matrix products through oneDNN, where it beats the library that torch would call.

That is MKL, which leaves AVX-512 unused on AMD's processors, and so runs at half the rate.
"""

from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from covey.training.recording.operations import aten

_FEWEST_PRODUCTS = 1 << 22  # multiplications, below which setting oneDNN up costs too much
_PRODUCTS_A_CALL = 1 << 20  # that repay passing one operation through Python


def multiply(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`a @ b` of two matrices, with a bias for each column. It has no gradient."""
    if _is_large(a, b):
        return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")
    return a.mm(b) if bias is None else bias.addmm(a, b)


class LargeProducts(TorchDispatchMode):
    """While it is entered, any module's large products go through `multiply`."""

    _products = _calls = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes a second

    @property
    def pays(self) -> bool:
        """Whether it has saved more than it cost, going by shapes."""
        return self._products > self._calls * _PRODUCTS_A_CALL

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._calls += 1
        if func in (aten.mm.default, aten.addmm.default) and not kwargs:
            *biases, a, b = args
            plain = all(it.shape == b.shape[1:] and it.is_contiguous() for it in biases)
            if plain and _is_large(a, b):
                self._products += len(a) * b.numel()
                return multiply(a, b, *biases)
        return func(*args, **(kwargs or {}))


def _is_large(a: torch.Tensor, b: torch.Tensor) -> bool:
    plain = all(
        it.is_cpu and it.dtype == torch.float32 and it.layout == torch.strided for it in (a, b)
    )
    if not (plain and len(a) * b.numel() >= _FEWEST_PRODUCTS and _has_wide_vectors()):
        return False
    # Other strides send oneDNN to its slow reference kernel.
    return (b.is_contiguous() or b.T.is_contiguous()) and bool(torch.backends.mkldnn.enabled)


@cache
def _has_wide_vectors() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and hasattr(torch.ops.mkldnn, "_linear_pointwise")
