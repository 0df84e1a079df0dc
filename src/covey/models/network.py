"""A live module, with the way that this problem's samples go in and come out."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from covey.errors import CoveyError
from covey.models.state import Tensors
from covey.statistics import coding
from covey.statistics.holdings import Problem

# Attributes that repeat the leading sizes of a layer's weight.
_SIZES = {"out_features": 0, "out_channels": 0, "num_features": 0, "in_features": 1}

Pins = dict[str, tuple[torch.Tensor, torch.Tensor]]


class Network:
    """Wraps any `nn.Module`. Training, evaluation and prediction all go through it."""

    def __init__(self, module: nn.Module, problem: Problem) -> None:
        self.module, self.problem = module, problem
        self.runner: Callable[[Callable[[], Any], bool], Any] | None = None
        """A faster way to run the module's call, given whether it is training."""
        floats = (tensor for tensor in module.parameters() if tensor.is_floating_point())
        example = next(floats, torch.empty(0))
        self.dtype, self.device = example.dtype, example.device
        self._by_keyword = _takes_keywords(module, list(problem.inputs))
        saved, layers = module.state_dict(keep_vars=True), dict(module.named_modules())
        self._slots = {
            name: (layers[name.rpartition(".")[0]], name.rpartition(".")[2])
            for name, _ in (*module.named_parameters(), *module.named_buffers())
            if name in saved
        }

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        """Run the module on a batch."""
        named = {key: inputs[key] for key in self.problem.inputs}

        def call() -> Any:
            if list(named) == ["x"]:
                return self.module(named["x"])
            return self.module(**named) if self._by_keyword else self.module(named)

        output = self.runner(call, self.module.training) if self.runner else call()
        squeezed = isinstance(output, torch.Tensor) and output.shape[:1] != (1,)
        return output[None] if squeezed and next(iter(named.values())).shape[0] == 1 else output

    @property
    def batch_size(self) -> int:
        """How many samples to run at once when not training."""
        return coding.batch_size(self.problem)

    def tensors(self) -> Tensors:
        """The module's own parameters and buffers. A tied weight appears once."""
        return {name: getattr(owner, key) for name, (owner, key) in self._slots.items()}

    def state_dict(self) -> Tensors:
        """A copy of everything, under the module's own keys."""
        return {
            key: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for key, value in self.module.state_dict().items()
            if isinstance(value, torch.Tensor)
        }

    @torch.no_grad()
    def load(self, tensors: Tensors) -> bool:
        """Copy tensors in, resizing layers whose shapes differ. Return whether any did."""
        resized = False
        for name, own in self.tensors().items():
            if name not in tensors:
                continue
            if own.shape == tensors[name].shape:
                own.copy_(tensors[name])
                continue
            owner, key = self._slots[name]
            new = tensors[name].to(own, copy=True)
            is_parameter = isinstance(own, nn.Parameter)
            setattr(owner, key, nn.Parameter(new, own.requires_grad) if is_parameter else new)
            _restate_sizes(owner, key, new.shape)
            resized = True
        return resized

    def pin(self) -> Pins:
        """Each tensor as it is now, and its memory."""
        return {name: (tensor, tensor.detach()) for name, tensor in self.tensors().items()}

    @torch.no_grad()
    def reclaim(self, pins: Pins) -> bool:
        """Move what `forward` assigned to a buffer, or to a `.data`, into the pinned memory.

        Return whether there was any `.data`, which a recording of the step would miss.
        """
        rebound = False
        for name, (tensor, memory) in pins.items():
            if tensor.data_ptr() != memory.data_ptr():
                tensor.data, rebound = memory.copy_(tensor.detach()), True
            elif not isinstance(tensor, nn.Parameter):
                owner, key = self._slots[name]
                if (current := getattr(owner, key)) is not tensor:
                    setattr(owner, key, tensor.copy_(current.detach()))
        return rebound

    def encode_inputs(self, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """Project and scale raw inputs, and give them the module's number type and device."""
        return self.as_tensors(coding.scaled(self.problem, inputs))

    def as_tensors(self, scaled: Mapping[str, np.ndarray]) -> Tensors:
        """Give scaled inputs the module's number type and device."""
        kept = {"int": torch.int64, "bool": torch.bool} if self.problem.keep_integers else {}
        return {
            key: _tensor(scaled[key]).to(self.device, kept.get(layout.kind, self.dtype))
            for key, layout in self.problem.inputs.items()
        }

    def encode_targets(self, y: np.ndarray) -> torch.Tensor:
        """Class indices, or scaled values."""
        if self.problem.classes is not None:
            return _tensor(self.problem.indices(y)).to(self.device)
        scaler = self.problem.target_scaler
        return _tensor(scaler.apply(y) if scaler else y).to(self.device, self.dtype)

    def values(self, output: Any) -> torch.Tensor:
        """Logits as `[samples, classes, ...]`, or scaled values shaped like the targets."""
        tensor = main_tensor(output)
        if self.problem.classes is None:
            return tensor.reshape(tensor.shape[0], *self.problem.target.shape)
        probabilities = self.problem.probabilities
        if tensor.ndim == 1 or tensor.shape[1] == 1:  # one output for two classes
            one = tensor.reshape(tensor.shape[0], 1, *self.problem.target.shape)
            tensor = torch.cat([1 - one if probabilities else torch.zeros_like(one), one], 1)
        return tensor.clamp(min=1e-30).log() if probabilities else tensor

    def decode(self, output: Any) -> np.ndarray:
        """Class probabilities, or values in the targets' own units."""
        return coding.decoded(self.problem, self.values(output).double().numpy(force=True))


def main_tensor(output: Any) -> torch.Tensor:
    """The prediction within an output: itself, its `logits`, or its first item."""
    if isinstance(output, Mapping) and output:
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, torch.Tensor) or output.ndim == 0:
        raise CoveyError("The model must return a tensor with a row for each sample.")
    return output


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _takes_keywords(module: nn.Module, keys: list[str]) -> bool:
    try:
        inspect.signature(module.forward).bind(**dict.fromkeys(keys))
    except (TypeError, ValueError):
        return False
    return True


def _restate_sizes(layer: nn.Module, key: str, shape: torch.Size) -> None:
    if key not in ("weight", "running_mean"):
        return
    for attribute, axis in _SIZES.items():
        if hasattr(layer, attribute):
            setattr(layer, attribute, shape[axis])
    if hasattr(layer, "in_channels"):
        layer.in_channels = shape[1] * layer.groups  # type: ignore[operator,assignment]
