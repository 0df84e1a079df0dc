"""Which of a round's clients are online, by the seed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from covey.errors import CoveyError, suggestion
from covey.experiment.schema import Experiment
from covey.randomness import derive

Trait = Callable[[str], Mapping[str, Any]]
"""For a key of `availability`, each client's value."""


def resolve(experiment: Experiment) -> Experiment:
    """Fill in what offline clients do, and refuse settings that would leak or do nothing."""
    settings, privacy = experiment.availability, experiment.privacy
    if privacy and settings.compute is not None:
        raise CoveyError(
            "Under privacy, availability.compute would show how many samples a client has. "
            "Remove it."
        )
    if settings.online is None:
        if settings.offline:
            raise CoveyError("availability.offline has no effect without availability.online.")
        return experiment
    by_client = privacy is not None and privacy.unit == "client"
    if by_client and settings.offline == "train":
        raise CoveyError(
            "Under privacy, availability.offline 'train' would keep models without noise in the "
            "run folder. Use 'idle'."
        )
    return experiment.fill("availability", offline="idle" if by_client else "train")


def check_names(experiment: Experiment, clients: Sequence[str]) -> None:
    """Refuse a name that is no training client's, and a run that would be left with too few."""
    settings, joins, known = experiment.availability, experiment.fleet.joins, set(clients)
    named = [(f"availability.{key}", name) for key, name in settings.names()]
    for key, name in [*(("fleet.joins", name) for name in joins), *named]:
        if name not in known:
            advice = suggestion(name, clients)
            raise CoveyError(f"{key}: no training client is named {name!r}. {advice}")
    if (settings.quorum or 0) > len(clients):
        raise CoveyError(
            f"availability.quorum is {settings.quorum}, but only {len(clients)} clients train."
        )
    for number in sorted({1, *(it for it in settings.leaves.values() if it <= experiment.rounds)}):
        if not present(experiment, clients, number):
            key = "availability.leaves" if settings.leaves else "fleet.joins"
            raise CoveyError(f"{key} leaves nobody for round {number}.")


def present(experiment: Experiment, clients: Sequence[str], round: int) -> list[str]:
    """Those that have joined by this round, and have not left."""
    joins, leaves = experiment.fleet.joins, experiment.availability.leaves
    if not (joins or leaves):
        return list(clients)
    return [name for name in clients if joins.get(name, 1) <= round < leaves.get(name, round + 1)]


def offline(experiment: Experiment, trait: Trait, chosen: Sequence[str], round: int) -> list[str]:
    """Those of the chosen whose coin, their own for this round, keeps them off the network."""
    if experiment.availability.online is None:
        return []
    chances = trait("online")
    coins = {name: derive(experiment.seed, "online", round, name) / 2**63 for name in chosen}
    return [name for name in chosen if coins[name] >= chances[name]]
