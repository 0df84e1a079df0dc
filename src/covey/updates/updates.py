"""What clients send back from training: each one's own, or already summed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from covey.models.state import Tensors, unnest, widen
from covey.updates import wire


@dataclass(frozen=True)
class Updates:
    """The updates of some clients.

    Each tensor has a leading axis over `clients`. Once `summed`, that axis has one entry: the sum
    of the clients' values, each times its sample count; for a counter, the highest value.

    Attributes:
        change: New minus old, for each shared float tensor that was trained.
        counters: The new value of each shared integer buffer.
        extra: What the strategy sends besides.
        losses: `mean` over the round's steps and `first`, before any step.
        rejected: Clients whose update was unusable, each with the reason.
        sent: How many bytes the clients' messages came to, rejected ones included.
    """

    clients: list[str] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)
    change: Tensors = field(default_factory=dict)
    counters: Tensors = field(default_factory=dict)
    extra: Tensors = field(default_factory=dict)
    losses: Tensors = field(default_factory=dict)
    summed: bool = False
    rejected: dict[str, str] = field(default_factory=dict)
    sent: int = 0

    def mean(self, tensors: Tensors) -> Tensors:
        """The mean of `change`, `extra` or `losses`, weighted by sample count."""
        sums = tensors if self.summed else _weighted_sums(tensors, self.samples)
        return {name: total[0] / sum(self.samples) for name, total in sums.items()}

    def to(self, device: str) -> "Updates":
        """The same updates on another device."""
        return self._mapped(lambda tensor: tensor.to(device))

    def select(self, rows: list[int]) -> "Updates":
        """The updates, not summed, of the clients at these positions."""
        return replace(
            self._mapped(lambda tensor: tensor[rows]),
            clients=[self.clients[row] for row in rows],
            samples=[self.samples[row] for row in rows],
        )

    def _mapped(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Updates":
        parts: dict[str, Any] = {
            part: {name: function(tensor) for name, tensor in getattr(self, part).items()}
            for part in _PARTS
        }
        return replace(self, **parts)

    def highest_counters(self) -> Tensors:
        """Counters are not averaged, which would make floats of them."""
        return {name: values.amax(0) for name, values in self.counters.items()}


@dataclass(frozen=True)
class Update:
    """One client's message. Its connection, not the message, says who it is from."""

    count: Tensors
    change: Tensors
    counters: Tensors
    extra: Tensors
    losses: Tensors
    packed: Tensors
    """The payload of whatever was compressed, in place of those tensors."""
    packed_extra: list[str]
    """Those of a strategy's tensors that are in the payload."""


_FLOATS = ("change", "extra", "losses")
_PARTS = (*_FLOATS, "counters")


def message(
    updates: Updates, packed: torch.Tensor | None = None, extra: Sequence[str] = ()
) -> Update:
    """The first client's message. The others' have the same layout, but for what is packed."""
    parts = {part: {k: t[0] for k, t in getattr(updates, part).items()} for part in _PARTS}
    count = {"samples": torch.tensor(updates.samples[0])}
    return Update(
        count, packed={} if packed is None else {"": packed}, packed_extra=[*extra], **parts
    )


def measure(updates: Updates) -> Updates:
    """Count the bytes that a cohort's clients send."""
    return replace(
        updates, sent=updates.sent + wire.length(message(updates)) * len(updates.clients)
    )


def stacked_state(states: Sequence[Tensors], prefix: str, like: Tensors) -> Tensors:
    """Stack the clients' state under `prefix/`, with zeros for new clients and new units."""
    stacked = {name: torch.zeros_like(tensor) for name, tensor in like.items()}
    for row, own in enumerate(states):
        for name, tensor in unnest(prefix, own).items():
            if name in stacked:
                stacked[name][row] = widen(tensor, stacked[name].shape[1:])
    return stacked


def screen(updates: Updates) -> Updates:
    """Reject the updates that would ruin the model. A sum stands or falls as a whole."""
    if not updates.clients:
        return updates
    tensors = [tensor for part in _FLOATS for tensor in getattr(updates, part).values()]
    # One NaN or infinity makes the sum so too, and a sum is the quickest pass over memory.
    sums = torch.stack([tensor.reshape(len(tensor), -1).sum(1) for tensor in tensors])
    finite = sums.isfinite().all(0).expand(len(updates.clients)).tolist()
    faults = {
        name: "it has NaN or infinite values" if not sound else "it claims no samples"
        for name, sound, samples in zip(updates.clients, finite, updates.samples, strict=True)
        if not sound or samples <= 0
    }
    if not faults:
        return updates
    kept = [row for row, name in enumerate(updates.clients) if name not in faults]
    if not kept or updates.summed:
        faults = dict.fromkeys(updates.clients, next(iter(faults.values()))) | faults
        return Updates(rejected=updates.rejected | faults, sent=updates.sent)
    return replace(updates.select(kept), rejected=updates.rejected | faults)


def total(updates: Updates) -> Updates:
    """Sum the updates, so that memory no longer follows the number of clients."""
    if updates.summed or not updates.clients:
        return updates
    sums = {part: _weighted_sums(getattr(updates, part), updates.samples) for part in _FLOATS}
    counters = {name: highest[None] for name, highest in updates.highest_counters().items()}
    return replace(updates, **sums, counters=counters, summed=True)  # type: ignore[arg-type]


def merge(groups: Sequence[Updates]) -> Updates:
    """Join groups that are all summed or all not, in the order given."""
    merged = Updates(
        [name for group in groups for name in group.clients],
        [count for group in groups for count in group.samples],
        summed=any(group.summed for group in groups),
        rejected={name: why for group in groups for name, why in group.rejected.items()},
        sent=sum(group.sent for group in groups),
    )
    filled = [group for group in groups if group.clients]
    for part in _PARTS if filled else ():
        for name in getattr(filled[0], part):
            first, *rest = (getattr(group, part)[name] for group in filled)
            if rest and not merged.summed:
                first, rest = torch.cat([first, *rest]), []
            for other in rest:
                first = torch.maximum(first, other) if part == "counters" else first + other
            getattr(merged, part)[name] = first
    return merged


def accumulate(sums: Updates, more: Updates) -> Updates:
    """`merge([sums, total(more)])`, in the memory of `sums`, which must not be used again."""
    if not (sums.clients and more.clients):
        return merge([sums, total(more)])
    lone = len(more.clients) == 1 and not more.summed  # then one pass both weights and adds
    more, weight = (more, more.samples[0]) if lone else (total(more), 1)
    for name, tensor in sums.change.items():
        tensor.add_(more.change[name], alpha=weight)
    rest = merge([replace(sums, change={}), total(replace(more, change={}))])
    return replace(rest, change=sums.change)


def mix(tensors: Tensors, weights: torch.Tensor) -> Tensors:
    """The weighted sum over clients of each tensor."""
    return {
        name: (weights.to(tensor) @ tensor.reshape(len(tensor), -1)).view(tensor.shape[1:])
        for name, tensor in tensors.items()
    }


def norms(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """The length of each client's tensors, taken together."""
    return torch.stack([tensor.reshape(len(tensor), -1).norm(dim=1) for tensor in tensors]).norm(
        dim=0
    )


def per_client(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """One value for each client, shaped to broadcast against a stacked tensor."""
    return values.view(-1, *[1] * (like.ndim - 1))


def _weighted_sums(tensors: Tensors, samples: list[int]) -> Tensors:
    if len(samples) == 1:
        return {name: tensor * samples[0] for name, tensor in tensors.items()}
    floats = {name: t if t.is_floating_point() else t.double() for name, t in tensors.items()}
    return {name: total[None] for name, total in mix(floats, torch.tensor(samples)).items()}
