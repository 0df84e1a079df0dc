"""Train a very wide first layer through the client's samples, in place of its weights.

Under SGD, each gradient of a dense layer on the raw input is a mix of the client's samples X. So
its weights stay `keep * W + AᵀX`, where W is the round's start, and its output for sample i is
`keep * (XWᵀ)[i] + (XXᵀ)[i] A`. With fewer samples than inputs, A is the smaller thing to train.
Momentum, weight decay and a pull to the start are all linear, so the usual optimiser steps
`keep` and A, and the result is exact but for rounding.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from covey.models.network import Network
from covey.models.state import Tensors
from covey.training.batches import TARGET, Rows
from covey.training.dense import multiply
from covey.training.objective import Objective

_FEWEST_WEIGHTS = 100_000
_INPUTS_A_SAMPLE = 4  # which also keeps XXᵀ well below the size of X
_ROUNDS_TO_REPAY = 4  # of the one-off product XXᵀ
_COHORT_BYTES = 64 << 20
_MARK = -1024.0


class _Product(torch.autograd.Function):
    """The layer's output, with the gradient that the true weights have in these coordinates."""

    @staticmethod
    def forward(ctx: Any, keep: torch.Tensor, mix: torch.Tensor, *batch: torch.Tensor) -> Any:
        start, similarity, ctx.places = batch
        ctx.shape = mix.shape
        return (similarity @ mix).add_(keep * start)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        places = ctx.places[:, None].expand_as(gradient)
        of_mix = gradient.new_zeros(ctx.shape).scatter_add_(0, places, gradient)
        return gradient.new_zeros(1, 1), of_mix, None, None, None


class _Layer(nn.Module):
    """Stands in for the dense layer. Its `weight` is A."""

    def __init__(self, layer: nn.Linear, samples: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.new_zeros(samples, layer.out_features))
        self.bias = layer.bias
        self.keep = nn.Parameter(layer.weight.new_ones(1, 1))
        self.batch: Sequence[torch.Tensor] = ()

    def forward(self, _blank: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):  # XXᵀ needs all its digits
            output: torch.Tensor = _Product.apply(self.keep, self.weight, *self.batch)
        return output if self.bias is None else output + self.bias


class _Network(Network):
    """The user's network with the stand-in. Its input is not used, so it is given a blank one."""

    def __init__(self, network: Network, name: str, samples: int) -> None:
        module = deepcopy(network.module)
        self._layer = _Layer(module.get_submodule(name), samples)  # type: ignore[arg-type]
        module.set_submodule(name, self._layer)
        super().__init__(module, network.problem)
        self._blank = torch.empty(0)

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        rows = len(inputs[TARGET])
        self._layer.batch = inputs["start"], inputs["similarity"], inputs["place"]
        return self.module(self._blank[:rows])

    def reserve(self, rows: int) -> None:
        """Make a blank for batches of up to so many rows. Any real use of it gives NaN."""
        shape = (rows, *self.problem.model_inputs["x"].shape)
        self._blank = torch.full(shape, torch.nan, dtype=self.dtype, device=self.device)


class SampleSpace:
    """The smaller problem, and the way into it and back."""

    def __init__(self, objective: Objective, clients: Mapping[str, Rows], layer: str) -> None:
        self._weight, self._keep = f"{layer}.weight", f"{layer}.keep"
        self._original, self._samples = objective.network, max(map(len, clients.values()))
        self._inputs = {name: rows.columns["x"].flatten(1) for name, rows in clients.items()}
        weight = objective.network.tensors()[self._weight].detach()
        self.largest_cohort = max(1, _COHORT_BYTES // weight.nbytes)

        self._network = _Network(objective.network, layer, self._samples)
        self._network.reserve(min(objective.settings.batch_size + 1, 3 * self._samples))
        self.objective = Objective(self._network, objective.settings, objective.users_loss)
        self.clients = {}
        for name, x in self._inputs.items():
            self.clients[name] = Rows(
                {
                    "start": x.new_zeros(len(x), len(weight)),
                    "similarity": nn.functional.pad(multiply(x, x.T), (0, self._samples - len(x))),
                    "place": torch.arange(len(x), device=x.device),
                    TARGET: clients[name].columns[TARGET],
                }
            )

    @staticmethod
    def find(
        objective: Objective, clients: Mapping[str, Rows], frozen: frozenset[str]
    ) -> "SampleSpace | None":
        """The smaller problem, if this model has such a layer and it pays."""
        network, settings = objective.network, objective.settings
        largest = max(clients.values(), key=len)
        if settings.optimizer != "sgd" or list(largest.columns) != ["x", TARGET]:
            return None
        width = largest.columns["x"][0].numel()
        repays = 2 * _ROUNDS_TO_REPAY * settings.epochs
        for name, layer in network.module.named_modules():
            if (
                type(layer) is nn.Linear
                and f"{name}.weight" in network.tensors().keys() - frozen
                and layer.in_features == width >= _INPUTS_A_SAMPLE * len(largest)
                and layer.weight.numel() >= _FEWEST_WEIGHTS
                and len(largest) <= repays * layer.out_features
                and _only_reads_input(objective, largest, name)
            ):
                return SampleSpace(objective, clients, name)
        return None

    def enter(self, cohort: Sequence[str], start: Tensors) -> Tensors:
        """The start of the smaller problem: nothing mixed in, and all of W kept."""
        own = self._original.tensors()
        self._network.load({name: own[name] for name in own.keys() - start.keys()})
        weights = start[self._weight]
        for name, weight in zip(cohort, weights, strict=True):
            self.clients[name].columns["start"] = multiply(self._inputs[name], weight.T)
        mix = weights.new_zeros(len(cohort), self._samples, weights.shape[1])
        return start | {self._weight: mix, self._keep: weights.new_ones(len(cohort), 1, 1)}

    def leave(self, cohort: Sequence[str], start: Tensors, trained: Tensors) -> Tensors:
        """The trained tensors, with the layer's true weights."""
        tensors = dict(trained)
        before, keeps = start[self._weight], tensors.pop(self._keep)
        weights = before.new_empty(before.shape)
        for row, name in enumerate(cohort):
            x = self._inputs[name]
            mixed = multiply(tensors[self._weight][row, : len(x)].T, x)
            torch.addcmul(mixed, before[row], keeps[row], out=weights[row])
        return tensors | {self._weight: weights}


def _only_reads_input(objective: Objective, rows: Rows, name: str) -> bool:
    """Whether the layer takes the raw input once, and nothing else needs that or its weights.

    If so, the stand-in gives the same loss and gradients, and its own weight is left alone.
    """
    network, key = objective.network, f"{name}.weight"
    layer = network.module.get_submodule(name)
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks)
    if any(hooks) or any(tensor._backward_hooks for tensor in network.module.parameters()):
        return False
    few = rows.take(torch.arange(4, device=network.device) % len(rows))
    x, seen = few["x"].flatten(1).clone(), list[bool]()
    exact = objective.settings.model_copy(update={"precision": "float32"})

    def look(_layer: nn.Module, inputs: Any) -> None:
        seen.append(inputs[0].data_ptr() == few["x"].data_ptr() and torch.equal(inputs[0], x))

    def step(each: Network, batch: Tensors) -> Tensors:
        wanted = {k: tensor for k, tensor in each.tensors().items() if tensor.requires_grad}
        with torch.random.fork_rng(devices=[x.device] if x.is_cuda else []):
            torch.manual_seed(0)
            trial = Objective(each, exact, objective.users_loss)
            loss, gradients = trial.gradients(batch, list(wanted.values()))
        return {TARGET: loss} | {
            k: g for k, g in zip(wanted, gradients, strict=True) if g is not None
        }

    try:
        copy = Network(deepcopy(network.module), network.problem)
        stand_in = _Network(copy, name, len(x))
        stand_in.reserve(len(x))
        copy.module.get_submodule(name).register_forward_pre_hook(look)
        batch = {"start": x @ copy.tensors()[key].T, "similarity": x @ x.T, TARGET: few[TARGET]}
        batch["place"] = torch.arange(len(x), device=x.device)
        expected, found = step(copy, few), step(stand_in, batch)
        found[key] = found[key].T @ x
        stand_in.tensors()[key].fill_(_MARK)  # which a constraint on the weights would disturb
        step(stand_in, batch)
        scale = max(float(tensor.abs().max()) for k, tensor in expected.items() if k != TARGET)
        return (
            seen == [True]
            and bool((stand_in.tensors()[key] == _MARK).all())
            and all(
                torch.allclose(found[k], it, 1e-4, 1e-3 * scale * (k != TARGET))
                for k, it in expected.items()
            )
        )
    except Exception:  # the stand-in does not fit this model
        return False
