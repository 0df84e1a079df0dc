"""After the last round: score the final model, and compose the summary."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.api import notices
from covey.errors import listing
from covey.federation import privacy
from covey.federation.round import Federation
from covey.federation.stopping import DIVERGED, Referee
from covey.models.network import Network
from covey.models.state import Model
from covey.runs.cost import cost
from covey.runs.ledger import Ledger
from covey.runs.summary import summarise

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
    held_out = [split for split in ("validation", "test") if server.holders(split)]
    scored = [] if diverged else held_out or ([] if experiment.privacy else ["train"])
    tallies = {split: found for split in scored if (found := server.evaluate(model, split)[0])}
    summary = summarise(experiment, federation.problem, referee, ledger.records, tallies)
    summary["cost"] = cost(ledger.records)
    if ledger.personal:
        summary["model"] = "personalised"
    if experiment.privacy:
        # A round that blew up was released, though not kept.
        spent = privacy.spent(experiment, federation.strategy, len(ledger.records) + diverged)
        summary |= {"privacy": spent, "notices": notices.about_privacy(experiment, spent)}
    elif scored and plan.loaded.diagnose and not ledger.personal:
        summary["diagnostics"] = plan.loaded.diagnose(network)
    for split in scored:
        if absent := [name for name in server.holders(split) if name not in tallies.get(split, ())]:
            words = f"No {split} scores came from {listing(absent)}, so the figures leave them out."
            summary.setdefault("notices", []).append(words)
    return summary
