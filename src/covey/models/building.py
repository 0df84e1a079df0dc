"""Build an experiment's network, and check it against the data before any training."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from covey import limits
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.model_settings import Model as ModelSettings
from covey.experiment.plugins import describe
from covey.experiment.schema import Experiment
from covey.models import cameras, conv1d, dense, images, inertial, lstm, pretrained
from covey.models.network import Network, main_tensor
from covey.models.spiking import networks as spiking
from covey.models.state import Role, Tensors
from covey.randomness import seeded_globals
from covey.statistics.discriminants import Projection
from covey.statistics.holdings import Problem

BUILT_IN = {
    "dense": (dense.dense, dense.DEFAULTS),
    "conv1d": (conv1d.conv1d, conv1d.DEFAULTS),
    "lstm": (lstm.lstm, lstm.DEFAULTS),
    **images.BUILT_IN,
    **inertial.BUILT_IN,
    **spiking.BUILT_IN,
    **cameras.BUILT_IN,
}

_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Permute", "Transpose")

ModelSource = nn.Module | Callable[[], nn.Module]
OnBatch = Callable[[Any, torch.Tensor], Any]


@dataclass(frozen=True)
class UserCode:
    """The user's own code. Each side is given it by its owner; no task ever carries it."""

    model: ModelSource | None = None
    loss: OnBatch | None = None
    metrics: Mapping[str, OnBatch] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.loss, nn.Module) and any(
            p.requires_grad for p in self.loss.parameters()
        ):
            raise CoveyError(
                "The loss has parameters, which would not train. Put them in the model."
            )


def with_defaults(experiment: Experiment, problem: Problem, code: UserCode) -> Experiment:
    """Choose the model and the loss, where neither the settings nor the user's code do."""
    if code.model is None:
        signal = experiment.signal
        if signal and signal.only_motion and not experiment.model.name:
            experiment = experiment.with_("model", hidden=[100])  # deeper ones learn the room
        over_time = "inertial" if experiment.data.wearable else "conv1d"
        usual = over_time if signal and signal.keeps_time else "dense"
        name = experiment.model.name or ("conv2d" if experiment.data.format == "images" else usual)
        if name == "pretrained" and experiment.data.format != "images":
            raise CoveyError("model.name 'pretrained' needs data.format = 'images'.")
        defaults = pretrained.DEFAULTS if name == "pretrained" else BUILT_IN[name][1]
        experiment = experiment.fill("model", name=name, **defaults)
    if code.loss is None:
        experiment = experiment.fill("training", loss="cross-entropy" if problem.classes else "mse")
    return experiment


def build(
    experiment: Experiment, source: ModelSource | None, problem: Problem, device: str = "cpu"
) -> Network:
    """A new network, with weights drawn from the seed. A user's own instance is copied."""
    if (signal := experiment.signal) and signal.lda and not problem.projection:
        inputs = signal.lda_inputs(problem.inputs["x"].shape[0])
        outputs = min(inputs, len(problem.classes or ()) - 1)
        problem = replace(problem, projection=Projection(inputs, outputs))
    with torch.random.fork_rng(devices=[]), seeded_globals(experiment.seed):
        torch.default_generator.manual_seed(experiment.seed)
        module = _users(source) if source is not None else _built_in(experiment.model, problem)
        module.cpu()
        if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            try_out(Network(module, problem))
    return Network(module.to(device), problem)


def settle(network: Network) -> Problem:
    """Learn from the module how it takes integers and what its outputs stand for."""
    problem = network.problem
    if any(layout.kind != "float" for layout in problem.inputs.values()):
        try:
            try_out(Network(network.module, replace(problem, keep_integers=True)))
            problem = replace(problem, keep_integers=True)
        except CoveyError:
            pass
    shape = try_out(Network(network.module, problem)).shape[1:]
    if problem.classes is None:
        if prod(shape) != prod(problem.target.shape):
            raise CoveyError(
                f"The model gives {prod(shape)} values a sample, but y is {problem.target}. "
                "Float y means regression; for classes, store y as integers. To give your own loss "
                "more than the prediction, return a tuple that starts with the prediction."
            )
        return problem
    width, classes = shape[0] if shape else 1, problem.classes
    problem = replace(
        problem, probabilities=_ends_in_probabilities(Network(network.module, problem))
    )
    if width > 1 and list(shape[1:]) != problem.target.shape:
        raise CoveyError(
            f"The model gives {tuple(shape)} a sample, but y is {problem.target}. It must give "
            "[classes, ...] where y is [...]. For several labels a sample, store y as floats and "
            "bring your own loss and metrics."
        )
    if -100 in classes:
        raise CoveyError(
            "y holds -100. Covey ignores no label: drop those samples, or name a class."
        )
    if max(width, 2) == len(classes):
        return problem
    indices = range(max(width, 2))
    if width <= limits.CLASSES and all(label in indices for label in classes):
        return replace(problem, classes=list(indices))
    raise CoveyError(
        f"The model has {width} outputs, but the data has {len(classes)} classes: "
        f"{listing(classes)}. Give its last layer {len(classes)} outputs."
    )


def roles(network: Network, settings: ModelSettings) -> dict[str, Role]:
    """Each tensor's role, from the module and the patterns in `model.local` and `model.frozen`."""
    tensors = network.tensors()
    local, frozen = (_matching(settings, key, list(tensors)) for key in ("local", "frozen"))
    if settings.name == "pretrained" and not settings.fine_tune:
        frozen |= {name for name in tensors if name.startswith("backbone.")}
    found = {}
    for name, tensor in tensors.items():
        is_parameter = isinstance(tensor, nn.Parameter)
        is_frozen = name in frozen or (is_parameter and not tensor.requires_grad)
        found[name] = Role(
            "parameter"
            if is_parameter
            else "statistic"
            if tensor.is_floating_point()
            else "counter",
            "frozen" if is_frozen else "local" if name in local else "shared",
        )
    if not any(role.kind == "parameter" and role.scope != "frozen" for role in found.values()):
        raise CoveyError("The model has no parameter to train.")
    return found


def load_weights(network: Network, weights: Path | Tensors) -> None:
    """Start from a `state_dict`, or from a `.safetensors` or `torch.save` file of one."""
    where = f"model.weights: {weights}" if isinstance(weights, Path) else "weights"
    try:
        if not isinstance(weights, Path):
            network.module.load_state_dict(weights)
        elif weights.suffix == ".safetensors":
            safetensors.torch.load_model(network.module, weights)
        else:
            network.module.load_state_dict(torch.load(weights, "cpu", weights_only=True))
    except Exception as error:
        reason = " ".join(str(error).split())[:400]
        raise CoveyError(f"{where} cannot be loaded into this model: {reason}") from None


def load_published(network: Network) -> None:
    """Give a pretrained backbone its weights. Clients and predictions get them from the run."""
    if isinstance(network.module, pretrained.Pretrained):
        network.module.download()


def _users(source: ModelSource) -> nn.Module:
    if isinstance(source, nn.Module):
        return _copied(source)
    module = _made(source)
    # A factory may hand out layers that it made earlier, which would carry one run into the next.
    others = set(_made(source).parameters())
    return module if others.isdisjoint(module.parameters()) else _copied(module)


def _copied(module: nn.Module) -> nn.Module:
    advice = " Pass a function that makes the whole model anew."
    if any(p._backward_hooks for p in module.parameters()):
        raise CoveyError(f"A copy of this model would lose its gradient hooks.{advice}")
    return _made(lambda: deepcopy(module), advice)


def _made(factory: Callable[[], object], advice: str = "") -> nn.Module:
    try:
        module = factory()
    except Exception as error:
        raise CoveyError(f"The model could not be made.{advice} {describe(error)}") from error
    if isinstance(module, torch.jit.ScriptModule):
        raise CoveyError("Pass the module as it was before torch.jit scripted or traced it.")
    if not isinstance(module, nn.Module):
        raise CoveyError(f"The model factory returned {type(module).__name__}, not an nn.Module.")
    return module


def _built_in(settings: ModelSettings, problem: Problem) -> nn.Module:
    if list(problem.inputs) != ["x"]:
        raise CoveyError("The built-in models take one input array. For a dict, pass your own.")
    assert settings.name and settings.hidden is not None and settings.dropout is not None
    outputs = max(len(problem.classes), 2) if problem.classes else prod(problem.target.shape)
    if settings.name == "pretrained":
        return pretrained.Pretrained(settings, problem, outputs)
    make, _ = BUILT_IN[settings.name]
    return make(problem.model_inputs["x"].shape, outputs, settings.hidden, settings.dropout)


def try_out(network: Network, with_graph: bool = False) -> torch.Tensor:
    """Run the module on made-up samples. Ones are valid as tokens, lengths and masks too."""
    layouts = network.problem.inputs
    inputs = {key: np.ones((2, *layout.shape), np.float32) for key, layout in layouts.items()}
    try:
        with torch.set_grad_enabled(with_graph), torch.random.fork_rng(devices=[]):
            network.module.eval()
            output = network(network.encode_inputs(inputs))
    except Exception as error:
        shapes = ", ".join(f"{key} as {it}" for key, it in network.problem.model_inputs.items())
        raise CoveyError(f"The model fails on samples with {shapes}. {describe(error)}") from error
    return main_tensor(output)


def _ends_in_probabilities(network: Network) -> bool:
    """Whether the last thing that the module does, but for reshaping, is a sigmoid or a softmax."""
    node = try_out(network, with_graph=True).grad_fn
    while node and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith(("Sigmoid", "Softmax"))


def _matching(settings: ModelSettings, key: str, names: list[str]) -> set[str]:
    matched = set()
    for pattern in getattr(settings, key):
        found = {n for n in names if fnmatchcase(n, pattern) or n.startswith(f"{pattern}.")}
        if not found:
            raise CoveyError(
                f"model.{key}: no tensor matches {pattern!r}. {suggestion(pattern, names)}"
            )
        matched |= found
    return matched
