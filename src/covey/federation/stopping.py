"""Decide from the rounds' records whether a run is over, so that a resumed run decides the same."""

import math

from covey.experiment.schema import Experiment
from covey.federation.round import Record

DIVERGED = "diverged"

_STALLED_ROUNDS = 3
_BLOWN_UP = 1000  # times the starting loss


class Referee:
    """Sees each round's record, and gives a `verdict` once the run should end."""

    def __init__(self, experiment: Experiment, clients: int, real: bool = False) -> None:
        """On `real` devices a loss is only a claim, so one alone cannot end the run."""
        self._real = real
        self._stop, self._rounds, self._clients = experiment.stop, experiment.rounds, clients
        self._best, self._best_round = -math.inf, 0
        self._stalled = 0
        self._start_loss: float | None = None
        self.verdict: str | None = None
        self.reason = ""

    def see(self, record: Record) -> None:
        """Take in the next round."""
        number = record["round"]
        self._check_health(record)
        score = record.get(self._stop.on, {}).get(self._stop.metric)
        if score is not None and not self.verdict:
            self._check_rule(score, number)
        if number >= self._rounds and not self.verdict:
            self.end("finished", "It ran all its rounds.")

    def end(self, verdict: str, reason: str) -> None:
        """End the run."""
        self.verdict, self.reason = verdict, reason

    def _check_health(self, record: Record) -> None:
        number, loss = record["round"], record.get("train_loss")
        stalled = 0 < len(record.get("rejected", ())) == record["clients"]
        self._stalled = self._stalled + 1 if stalled else 0
        # When few clients are drawn, one round may only have met the broken ones.
        everyone = record["clients"] == self._clients
        if stalled and (everyone or self._stalled >= min(_STALLED_ROUNDS, self._rounds)):
            self.end(DIVERGED, f"No client gave a finite update in round {number}.")
        if loss is None or stalled or self._real:
            return
        self._start_loss = self._start_loss or max(record["start_loss"] or 0.0, 1.0)
        if number >= self._rounds and loss > _BLOWN_UP * self._start_loss:
            self.end(DIVERGED, f"The training loss blew up to {loss:.3g}.")

    def _check_rule(self, score: float, number: int) -> None:
        stop = self._stop
        sign, name = (1 if stop.goal == "max" else -1), f"{stop.on} {stop.metric}"
        if sign * score > self._best + stop.min_change:
            self._best, self._best_round = sign * score, number
        if stop.target is not None and sign * score >= sign * stop.target:
            self.end("target", f"The {name} reached its target of {stop.target:g}.")
        elif stop.patience and number - self._best_round >= stop.patience:
            self.end("plateau", f"The {name} had not improved since round {self._best_round}.")
