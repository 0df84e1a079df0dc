"""After the last round: score the final model, and compose the summary."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.api import notices
from covey.errors import listing
from covey.federation import privacy
from covey.federation.messages import Evaluate
from covey.federation.round import Federation
from covey.federation.stopping import DIVERGED, Referee
from covey.models.network import Network
from covey.models.state import Model
from covey.runs.cost import cost
from covey.runs.ledger import Ledger
from covey.runs.summary import UNLISTED, summarise
from covey.statistics.scores import Tally, pool

if TYPE_CHECKING:
    from covey.api.simulation import Simulation


def conclude(
    plan: Simulation,
    federation: Federation,
    referee: Referee,
    ledger: Ledger,
    model: Model,
    network: Network,
) -> dict[str, Any]:
    """The summary. Test data is scored only here."""
    experiment, server = federation.experiment, federation.server
    diverged = referee.verdict == DIVERGED
    held_out = [split for split in ("validation", "test") if server.scorers(split)]
    scored = [] if diverged else held_out or ([] if experiment.privacy else ["train"])
    untrained = _untrained(federation, ledger) if scored else set()
    gathered = {split: _gather(federation, model, split, untrained) for split in scored}
    tallies = {split: found for split, (found, _, _) in gathered.items() if found}
    summary = summarise(experiment, federation.problem, referee, ledger.records, tallies)
    summary["cost"] = cost(ledger.records)
    if ledger.archive.personal:
        summary["model"] = "personalised"
    if experiment.privacy:
        # A round that blew up was released, though not kept.
        spent = privacy.spent(experiment, federation.strategy, len(ledger.records) + diverged)
        summary |= {
            "privacy": spent,
            "notices": notices.about_privacy(experiment, spent, server.real),
        }
    elif scored and plan.loaded.diagnose and not ledger.archive.personal:
        summary["diagnostics"] = plan.loaded.diagnose(network)
    if untrained:
        summary.setdefault("notices", []).append(
            f"{len(untrained):,} of the clients never trained, so they have no personal layers "
            "yet, and the final scores leave them out. Raise rounds or strategy.fraction."
        )
    for split, (found, asked, absent) in gathered.items():
        if found:
            clients = {"pooled": asked - len(absent), "all": len(server.holders(split))}
            summary["scores"][split]["clients"] = clients
        if absent:
            words = f"No {split} scores came from {listing(absent)}, so the figures leave them out."
            summary.setdefault("notices", []).append(words)
    return summary


def _untrained(federation: Federation, ledger: Ledger) -> set[str]:
    """The clients whose personal layers are still as they were drawn at random.

    One that is to train a whole model alone and cannot is a finding, and is scored as it stands.
    """
    local = federation.experiment.model.local
    if not local or "*" in local or not ledger.archive:
        return set()
    return {name for name in federation.server.holders("train") if name not in ledger.archive}


def _gather(
    federation: Federation, model: Model, split: str, left_out: set[str]
) -> tuple[dict[str, Tally], int, list[str]]:
    """The tallies of a split, how many clients were asked, and who did not answer.

    The test split is scored whole, and so is one that a threshold is chosen on, where a sample
    might lack the rare class. Clients outside the server's sample are pooled as they come.
    """
    server = federation.server
    whole = split == "test" or federation.experiment.evaluation.chooses_threshold
    sample = [name for name in server.sample(split) if name not in left_out]
    listed, tallies = set(sample), dict(server.tallies(Evaluate(split, model.shared), sample))
    others = [k for k in server.scorers(split) if whole and k not in listed and k not in left_out]
    absent = dict.fromkeys([*(name for name in sample if name not in tallies), *others])
    for name, tally in server.tallies(Evaluate(split, model.shared, summed=True), others):
        del absent[name]
        tallies[UNLISTED] = pool([tallies.get(UNLISTED, {}), tally])
    return tallies, len(sample) + len(others), list(absent)
