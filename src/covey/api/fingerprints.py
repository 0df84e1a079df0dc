"""Fingerprints of a user's code and weights, by which a resumed run knows them again."""

import inspect
import sys
from collections.abc import Mapping

import safetensors.torch
from torch import nn
from xxhash import xxh3_64_hexdigest

from covey.experiment.plugins import is_users, source_digest
from covey.experiment.schema import Experiment
from covey.models.building import UserCode
from covey.models.network import Network
from covey.strategies import Correction, Rule, ServerStep, Strategy


def fingerprints(
    experiment: Experiment, code: UserCode, strategy: Strategy, network: Network, with_weights: bool
) -> dict[str, str]:
    """By what each is of, in words that fit "the ... changed"."""
    files = {
        "model's file": experiment.model.factory,
        "reader": experiment.data.reader,
        "strategy's file": experiment.strategy.factory,
    }
    shapes = [(k, t.shape, t.dtype, t.requires_grad) for k, t in network.tensors().items()]
    layers = [outline(layer) for layer in network.module.modules()]
    texts: Mapping[str, object] = {
        "model": code.model is not None and (layers, shapes),
        "loss": code.loss and (outline(code.loss), _values(code.loss)),
        "strategy": not experiment.strategy.name and outline(strategy),
    }
    found = {key: source_digest(file) for key, file in files.items() if file}
    found |= {key: xxh3_64_hexdigest(repr(text).encode()) for key, text in texts.items() if text}
    if with_weights:
        found["initial weights"] = xxh3_64_hexdigest(safetensors.torch.save(network.state_dict()))
    return found


def _values(loss: object) -> list[object]:
    return [buffer.tolist() for buffer in loss.buffers()] if isinstance(loss, nn.Module) else []


def outline(thing: object) -> object:
    """What tells one piece of a user's code from another, and is the same in a new process."""
    if isinstance(thing, bool | int | float | str | None):
        return thing
    if isinstance(thing, nn.Module):
        plain = {k: v for k, v in vars(thing).items() if isinstance(v, int | float | str)}
        own = is_users(getattr(sys.modules.get(type(thing).__module__), "__file__", None) or "a.py")
        methods = [
            outline(it) for it in vars(type(thing)).values() if own and inspect.isfunction(it)
        ]
        return type(thing).__name__, plain | {"training": None}, methods
    if inspect.isfunction(thing):
        code = thing.__code__
        constants = [it for it in code.co_consts if isinstance(it, int | float)]
        return thing.__name__, code.co_code, code.co_names, constants
    if isinstance(thing, Strategy | Correction | Rule | ServerStep):
        return type(thing).__name__, {key: outline(it) for key, it in vars(thing).items()}
    return getattr(thing, "__name__", type(thing).__name__)
