"""The round loop. Every fleet and every strategy runs through it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter

from covey.federation import privacy
from covey.federation.round import Federation, Record, Round
from covey.federation.stopping import DIVERGED, Referee
from covey.models.state import Model, Tensors


@dataclass(frozen=True)
class Checkpoint:
    """All that the server needs to go on after a round."""

    round: int
    model: Model
    state: Tensors
    link: Tensors = field(default_factory=dict)
    """The state of compressed downloads."""


Commit = Callable[[Checkpoint, dict[str, bytes], Record, float], Record]
"""Stores a checkpoint, the clients' changed state and the record, given when the round began."""


def run_rounds(
    federation: Federation, referee: Referee, last: Checkpoint, commit: Commit
) -> Iterator[tuple[Checkpoint, Record]]:
    """Run until the referee ends it, yielding each round once it is safely stored."""
    experiment = federation.experiment
    watched = ["validation", "train"] if experiment.stop.on == "train" else ["validation"]
    while not referee.verdict:
        began = perf_counter()
        round = Round(federation, last.round + 1, last.state, last.link)
        model, state = federation.strategy.round(last.model, last.state, round)
        if experiment.privacy:
            model = privacy.mend(model)

        record = round.record
        if round.number % experiment.evaluation.every == 0:
            record |= {split: found for split in watched if (found := round.score(model, split))}
        if _blew_up(model, record):
            referee.end(DIVERGED, f"The model of round {round.number} gave NaN or infinity.")
            return

        last = Checkpoint(round.number, model, state, round.link())
        record = commit(last, round.confirm(), record, began)
        referee.see(record)
        yield last, record


def _blew_up(model: Model, record: Record) -> bool:
    sums = [float(tensor.sum()) for tensor in model.parameters.values()]
    return not math.isfinite(sum(sums) + record.get("validation", {}).get("loss", 0))
