"""Find chains of calls in any `forward` as it runs, and run each as one fused block.

A link's call is put off, and gives a placeholder. The next link adds to the chain, and any other
call runs it first. So the module is never changed, and branches, hooks and state work as usual.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from covey.training.convolution.blocks import block
from covey.training.convolution.links import LINKS, Chain, begin

_ASKS_SIZES = {
    *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.__len__),
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
}
# Dropout draws its numbers in the order of memory.
_WANTS_PLAIN_ORDER = {F.dropout, Tensor.view, Tensor.reshape, Tensor.flatten, torch.flatten}
_IN_PLACE = {torch.relu_, Tensor.relu_}


class _TooLate(RuntimeError):
    """A placeholder can no longer be given its value."""


class Fusion:
    """Runs one network's `forward`.

    Attributes:
        ends: The links at which chains have been seen to end, by training mode and the order of
            the calls, and whether channels may lie last there. These run at once, so that a
            placeholder does not reach the user's code, and no chain runs twice.
        learning: Whether to add to `ends`. Only trial steps do, so that a resumed run is the same.
    """

    def __init__(self, channels_last: bool) -> None:
        self.channels_last = channels_last
        self.ends: dict[tuple[bool, int], bool] = {}
        self.learning = True

    def __call__(self, forward: Callable[[], Any], training: bool) -> Any:
        """The result of `forward`."""
        with suppress(_TooLate):
            with _Watch(self, training) as watch:
                output = forward()
            watch.finish()
            return output
        return forward()


class _Watch(TorchFunctionMode):
    """Sees every torch call of one `forward`. Only the latest placeholder, `head`, can grow."""

    def __init__(self, fusion: Fusion, training: bool) -> None:
        super().__init__()
        self.fusion, self._training, self._calls = fusion, training, 0
        self._head: _Placeholder | None = None
        self._made: list[weakref.ref[_Placeholder]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in LINKS and args and _usual():
            self._calls += 1
            if (result := self._link(func, args[0], args[1:], kwargs)) is not None:
                return result
        counts_batches = func is Tensor.add_ and not types and args[0].dtype == torch.int64
        if not (func in _ASKS_SIZES or counts_batches):
            self._run_head(func)
        if func is Tensor.view and not self.fusion.learning:
            with suppress(RuntimeError):
                return func(*args, **kwargs)
            # A branch that no trial took may find channels last, where it counts on plain order.
            args = args[0].contiguous(), *args[1:]
        return func(*args, **kwargs)

    def finish(self) -> None:
        """Run what is left. A placeholder that someone has kept may be read at any time."""
        self._run_head(None)
        for kept in (reference() for reference in self._made):
            if kept is not None:
                kept.end(None)

    def _link(self, func: Any, x: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        head, chain = self._head, None
        if head is not None and x is head and head.can_grow():
            chain = _longer(head.chain, func, args, kwargs)
        if chain is None or head is None:
            self._run_head(func)
            chain = _longer(
                begin(x.value(func) if type(x) is _Placeholder else x), func, args, kwargs
            )
            if chain is None:
                return None
            head = _Placeholder(chain, self.fusion, [])
        elif not (func in _IN_PLACE or kwargs.get("inplace")):
            head = _Placeholder(chain, self.fusion, head.updated)
        head.chain, head.key, self._head = chain, (self._training, self._calls), head
        if self.fusion.learning:
            self._made.append(weakref.ref(head))
        return self._run_head(None) if head.key in self.fusion.ends else head

    def _run_head(self, reader: Any) -> Tensor | None:
        head, self._head = self._head, None
        return None if head is None else head.value(reader)


def _usual() -> bool:
    return not (torch.is_autocast_enabled("cpu") or torch.is_inference_mode_enabled())


def _longer(chain: Chain | None, func: Any, args: Any, kwargs: dict[str, Any]) -> Chain | None:
    try:
        return chain and LINKS[func](chain, *args, **kwargs)
    except (AttributeError, TypeError, ValueError):  # torch will say what is wrong
        return None


class _Placeholder(Tensor):
    """Stands for a chain's result, which is worked out when first needed.

    Attributes:
        updated: Shared along a chain. It is empty until the running statistics have been moved.
    """

    key: tuple[bool, int]

    def __new__(cls, chain: Chain, fusion: Fusion, updated: list[bool]) -> "_Placeholder":
        return Tensor._make_wrapper_subclass(cls, chain.shape, dtype=chain.x.dtype)

    def __init__(self, chain: Chain, fusion: Fusion, updated: list[bool]) -> None:
        self.chain, self.updated, self._fusion = chain, updated, fusion
        self._tracked, self._input_version = torch.is_grad_enabled(), chain.x._version
        self._value: Tensor | None = None

    def can_grow(self) -> bool:
        """Whether another link can join."""
        return self._value is None and self._tracked == torch.is_grad_enabled()

    def end(self, reader: Any) -> bool:
        """Note that a chain ends here, and return whether its channels may lie last."""
        last = self._fusion.channels_last and reader not in _WANTS_PLAIN_ORDER
        ends = self._fusion.ends
        return (
            ends.setdefault(self.key, last) if self._fusion.learning else ends.get(self.key, last)
        )

    def value(self, reader: Any, unseen: bool = False) -> Tensor:
        """The true tensor. `unseen` means that autograd has not seen who asks for it."""
        unseen |= not torch._C._is_fwd_grad_enabled()  # as inside a custom autograd function
        if unseen and self._tracked and not self._fusion.learning:
            raise _TooLate("A fused convolution's gradient would be lost.")
        if self._value is None:
            chain = self.chain
            if chain.x._version != self._input_version:
                raise _TooLate("A fused convolution's input has changed.")
            form = chain.form._replace(channels_last=self.end(reader))
            with torch.set_grad_enabled(self._tracked):
                self._value, *statistics = block(form, chain.x, *chain.convolution, *chain.norm)
            if chain.momentum and not self.updated:
                self.updated.append(True)
                for running, latest in zip(chain.norm[2:], statistics, strict=True):
                    running.lerp_(latest, chain.momentum)
        return self._value

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ASKS_SIZES:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        args, kwargs = tree_map_only(cls, lambda it: it.value(func), (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda it: it.value(func, True), (args, kwargs or {}))
        return func(*args, **kwargs)
