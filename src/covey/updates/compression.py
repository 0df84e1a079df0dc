"""Compress what clients send up. What the rounding loses, a client adds to its next update."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.models.state import Tensors, nest, unnest
from covey.updates import wire
from covey.updates.codec import Codec
from covey.updates.updates import Update, Updates, measure, message, stacked_state


def resolve(experiment: Experiment, own_step: bool) -> Experiment:
    """Fill in what the preset implies, and refuse what compression would spoil."""
    settings = experiment.compression
    if not settings.active:
        return experiment
    trusted = experiment.server_adds_noise
    if trusted and settings.error_feedback:
        raise CoveyError(
            "compression.error_feedback would keep parts of updates without noise in the run "
            "folder. Remove it, or set privacy.noise = 'clients'."
        )
    if settings.aware and own_step:
        raise CoveyError("compression.aware has no effect on a strategy's own local step.")
    sparse = settings.keep <= 0.5 or settings.width == 2
    if sparse and (rule := {"median", "trimmed-mean"} & set(experiment.strategy.parts)):
        raise CoveyError(
            f"This compression makes most values zero, so strategy.name {rule.pop()!r} would "
            "barely move the model. Use compression.bits = 4 or 8, or the rule 'sdta'."
        )
    return experiment.fill("compression", bits=settings.width, error_feedback=not trusted)


def like_parameters(extra: Tensors, parameters: Tensors, axes: int = 0) -> Tensors:
    """Those of a strategy's tensors that mirror a parameter, such as control variates."""
    return {
        name: tensor
        for name, tensor in extra.items()
        if name in parameters and tensor.shape[axes:] == parameters[name].shape
        if tensor.is_floating_point()
    }


def uplink(experiment: Experiment) -> Codec:
    """Without noise on the clients, the length of a squeezed payload would tell of their data."""
    settings = experiment.compression
    return Codec(settings.width, settings.keep, squeeze=not experiment.server_adds_noise)


def compress(
    updates: Updates, start: Tensors, states: Sequence[Tensors], experiment: Experiment
) -> tuple[Updates, Tensors, Update]:
    """The updates as the server decodes them, the clients' errors, and the first client's message.

    Buffers go as they are, so that a variance stays positive.

    Args:
        start: The parameters that the clients trained from.
        states: What each client kept, with its last error under `error/`.
    """
    settings = experiment.compression
    wanted = nest("change", like_parameters(updates.change, start, 1))
    wanted |= nest("extra", like_parameters(updates.extra, start, 1))
    if not wanted:
        return measure(updates), {}, message(updates)
    bases = nest("change", start) if settings.send == "weights" else {}
    feedback = settings.error_feedback and settings.send == "changes"
    offsets = stacked_state(states, "error", wanted) if feedback else bases
    wanted = {key: it + offsets[key].to(it) if key in offsets else it for key, it in wanted.items()}

    codec = uplink(experiment)
    payloads = codec.encode(wanted)
    decoded = codec.decode(payloads, {key: tensor.shape[1:] for key, tensor in wanted.items()})
    decoded = {key: tensor.to(wanted[key]) for key, tensor in decoded.items()}
    errors = {key: wanted[key] - decoded[key] for key in wanted if feedback}
    decoded = {key: it - bases[key].to(it) if key in bases else it for key, it in decoded.items()}

    change, extra = unnest("change", decoded), unnest("extra", decoded)
    rest = replace(
        updates,
        change={name: tensor for name, tensor in updates.change.items() if name not in change},
        extra={name: tensor for name, tensor in updates.extra.items() if name not in extra},
    )
    messages = [message(rest, as_tensor(payload), list(extra)) for payload in payloads]
    sent = sum(map(wire.length, messages))
    compressed = replace(updates, change=updates.change | change, extra=updates.extra | extra)
    return replace(compressed, sent=updates.sent + sent), nest("error", errors), messages[0]


def as_tensor(payload: bytes) -> torch.Tensor:
    """A payload in the form that a message carries."""
    return torch.frombuffer(bytearray(payload), dtype=torch.uint8)
