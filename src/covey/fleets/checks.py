"""Check what a device sent, before anything is computed from it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
import zstandard

from covey import limits
from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.federation.messages import Statistics, Train
from covey.federation.orders import Declined, Done
from covey.models.state import Tensors, nest, unnest
from covey.statistics.holdings import SPLITS, Holding, Problem
from covey.updates import privacy, wire
from covey.updates.compression import uplink
from covey.updates.updates import Update, Updates

_SLACK = 16 << 20
_PLAIN = (torch.float64, torch.float32, torch.int64, torch.int32, torch.int16, torch.uint8)


class Unusable(Exception):
    """An answer cannot be used. The message says why, in words that follow the client's name."""


def check_holding(holding: Holding) -> None:
    """Refuse counts and shapes that no data has."""
    shapes = [layout.shape for layout in (*holding.inputs.values(), holding.target)]
    counts = holding.label_counts.values()
    sound = (
        holding.inputs
        and holding.samples
        and holding.label_counts.keys() <= holding.samples.keys() <= set(SPLITS)
        and all(0 < count <= limits.SAMPLES for count in holding.samples.values())
        and all(min(shape, default=1) > 0 for shape in shapes)
        and sum(map(prod, shapes)) <= limits.SAMPLE_VALUES
        and len(holding.labels) <= limits.CLASSES
        and all(isinstance(it, str) == (holding.target.kind == "text") for it in holding.labels)
        and all(len(own) == len(holding.labels) and min(own, default=0) >= 0 for own in counts)
    )
    if not sound:
        raise CoveyError(
            f"Its counts or shapes are past the limits: {limits.SAMPLES:,} samples, of "
            f"{limits.SAMPLE_VALUES:,} values each, in {limits.CLASSES:,} classes."
        )


def most_bytes(model: Tensors, extra: Tensors) -> int:
    """The longest answer to a task: the change, as much again for the strategy, and some."""
    return 2 * sum(tensor.nbytes for tensor in (*model.values(), *extra.values())) + _SLACK


def decode(content: bytes, *kinds: type[Any]) -> Any:
    """An answer of one of these kinds."""
    try:
        answer: Any = wire.decode(content, Declined, *kinds)
    except ValueError:
        raise Unusable("its message is malformed") from None
    if isinstance(answer, Declined):
        raise Unusable("".join(filter(str.isprintable, answer.reason[:200])))
    return answer


def statistics(content: bytes, scored: Problem | None) -> Tensors:
    """One device's counts and sums. If they are scores on a problem, they must have its basics."""
    values: Tensors = decode(content, Statistics).values
    basics: dict[str, tuple[int, ...]] = {"samples": (1,), "mean:loss": (1,)} if scored else {}
    if scored and scored.classes:
        basics["confusion"] = (1, len(scored.classes), len(scored.classes))
    elif scored:
        basics |= dict.fromkeys(("values", "absolute", "squared", "nonzero", "relative"), (1,))
    if (
        not values
        or any(t.shape[:1] != (1,) or t.dtype not in _PLAIN for t in values.values())
        or any(key not in values or values[key].shape != shape for key, shape in basics.items())
        or (scored and not values["samples"] > 0)
    ):
        raise Unusable("its message is malformed")
    return values


def odd_ones(tensors: Mapping[str, Tensors]) -> list[str]:
    """Where no task fixes the names and shapes: the devices that differ from most."""
    layouts = {
        name: tuple(sorted((key, tuple(t.shape), str(t.dtype)) for key, t in own.items()))
        for name, own in sorted(tensors.items())
    }
    votes = Counter(layouts.values())
    usual = max(votes, key=lambda layout: (votes[layout], len(layout)), default=None)
    return [name for name, layout in layouts.items() if layout != usual]


@dataclass(frozen=True)
class Expected:
    """What an update must look like in one exchange.

    Attributes:
        model: The shared tensors as the devices got them, in the model's order.
        parameters: The names of those that gradients train.
        extras: Whether the strategy has devices send anything besides the change.
    """

    experiment: Experiment
    task: Train
    model: Tensors
    parameters: frozenset[str]
    extras: bool

    def updates(self, name: str, content: bytes, samples: int) -> Updates:
        """A device's update, given how many samples it declared when it joined."""
        if self.task.offline:
            decode(content, Done)
            return Updates()
        update: Update = decode(content, Update)
        if _layout(update.count) != {"samples": ((), torch.int64)}:
            raise Unusable("its message is malformed")
        if (claimed := int(update.count["samples"])) != samples:
            raise Unusable(f"it claims {claimed:,} samples, and joined with {samples:,}")
        private = self.experiment.privacy
        trained = {k: t for k, t in self.model.items() if k not in self.task.frozen}
        floats = {k: t for k, t in trained.items() if t.is_floating_point()}
        counters = {k: t for k, t in trained.items() if k not in floats and not private}
        losses = {} if private else dict.fromkeys(("first", "mean"), torch.zeros(()))
        change, extra = self._unpacked(update, floats)
        found = {"change": change, "counters": update.counters, "losses": update.losses}
        for part, wanted in zip(found, (floats, counters, losses), strict=True):
            if _layout(found[part]) != _layout(wanted):
                raise Unusable("its tensors differ from the model's in name, shape or type")
        if self.extras and not self.experiment.strategy.name:  # the user's own may send anything
            sound = all(tensor.dtype in (*_PLAIN, torch.bool) for tensor in extra.values())
        else:
            mirrored = {k: t for k, t in floats.items() if k in self.parameters and self.extras}
            sound = _layout(extra) == _layout(mirrored)
        if not sound:
            raise Unusable("it lacks the strategy's tensors, or has some that it did not ask for")
        parts = ({k: change[k] for k in floats}, update.counters, extra, update.losses)
        stacked = [{key: tensor[None] for key, tensor in part.items()} for part in parts]
        updates = Updates([name], [samples], *stacked, sent=len(content))  # type: ignore[arg-type,misc]
        if private and self.experiment.server_adds_noise:  # the noise is sized for this bound
            return privacy.clip(updates, private.clip)
        return updates

    def _unpacked(self, update: Update, floats: Tensors) -> tuple[Tensors, Tensors]:
        """The change and the strategy's tensors, with what was compressed decoded."""
        if not update.packed:
            return update.change, update.extra
        start = {key: tensor for key, tensor in floats.items() if key in self.parameters}
        payload, codec = update.packed.get(""), uplink(self.experiment)
        if (
            not self.experiment.compression.active
            or payload is None
            or payload.dtype != torch.uint8
            or not start.keys() >= set(update.packed_extra)
        ):
            raise Unusable("its message is malformed")
        like = nest("change", start) | nest("extra", {k: start[k] for k in update.packed_extra})
        shapes, content = {k: t.shape for k, t in like.items()}, payload.numpy().tobytes()
        try:
            length = zstandard.frame_content_size(content) if codec.squeeze else len(content)
            if length != codec.length(shapes.values()):
                raise Unusable("its compressed part has the wrong length")
            decoded = {k: t[0].to(like[k]) for k, t in codec.decode([content], shapes).items()}
        except (ValueError, zstandard.ZstdError):
            raise Unusable("its compressed part is malformed") from None
        change = unnest("change", decoded)
        if self.experiment.compression.send == "weights":
            change = {key: tensor - start[key] for key, tensor in change.items()}
        return update.change | change, update.extra | unnest("extra", decoded)


def _layout(tensors: Tensors) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    return {key: (tuple(tensor.shape), tensor.dtype) for key, tensor in tensors.items()}
