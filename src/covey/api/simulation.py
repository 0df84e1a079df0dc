"""Join data, fleet, round loop and run folder into one simulated run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch

from covey.api import baselines, notices, personalising
from covey.api.agreeing import KEY, agree_on, first_checkpoint
from covey.api.concluding import conclude
from covey.api.result import OnRound, Progress, report
from covey.clients.host import Host
from covey.clients.runtime import return_freed_memory
from covey.data.loading import Loaded
from covey.errors import CoveyError, DivergedError
from covey.experiment import strategy_settings
from covey.experiment.plugins import load_function
from covey.experiment.schema import Experiment
from covey.federation import availability, privacy
from covey.federation.fleet import Fleet
from covey.federation.loop import Checkpoint, run_rounds
from covey.federation.round import Federation
from covey.federation.server import Server
from covey.federation.stopping import DIVERGED, Referee
from covey.fleets.kinds import device_of, simulated_fleet
from covey.models.building import UserCode
from covey.models.state import Model, Tensors
from covey.privacy.secret import Secret
from covey.runs import resuming
from covey.runs.archive import Archive
from covey.runs.folder import RunFolder
from covey.runs.ledger import Ledger
from covey.statistics.holdings import Problem
from covey.strategies import LocalStep, Strategy, named
from covey.updates import attacks, compression


@dataclass(frozen=True)
class Simulation:
    """One run of loaded data on a fleet. What comes from Python replaces the file's.

    Attributes:
        weights: A `state_dict` to start from.
        grown: Whether `weights` may have other shapes than the model as it is built.
        problem: An earlier run's classes and fitted scaling, to keep in place of fitting anew.
        fleet: Opens the fleet for a host and the stored states. Real devices hold their own data,
            so their host has none.
    """

    loaded: Loaded
    code: UserCode
    weights: Tensors | None = None
    strategy: Strategy | None = None
    grown: bool = False
    problem: Problem | None = None
    fleet: Callable[[Host, Archive], AbstractContextManager[Fleet]] = simulated_fleet

    def run(
        self, folder: RunFolder, resume: bool, on_round: OnRound | None = None
    ) -> dict[str, Any]:
        """Train to the end, and return the summary. A new folder is made once all is checked."""
        experiment, code, strategy = self.resolve()
        ledger, last = Ledger(folder), None
        secret = Secret() if experiment.privacy else None
        with ExitStack() as writing:
            if resume and folder.started:
                writing.enter_context(folder.locked())
                last = ledger.recover()
                if secret and (name := folder.facts().code.get(KEY)):
                    secret = Secret.load(name)
            # The fleet takes the data over, unless the baselines will need it again.
            afterwards = experiment.baselines.run or experiment.personalisation
            again = bool(afterwards and self.loaded.clients)
            clients = dict(self.loaded.clients) if again else self.loaded.clients
            host = Host(experiment, code, strategy.correction, secret, clients)
            with self.fleet(host, ledger.archive) as fleet:
                federation, facts, network = agree_on(
                    self, host, strategy, Server(fleet, experiment), bool(last)
                )
                experiment = federation.experiment
                if last:
                    resuming.check_settings(experiment, folder.experiment(), last.round, fleet.real)
                    resuming.check_facts(facts, folder.facts(), fleet.real)
                start = last or first_checkpoint(federation, network)
                federation.server.set_up(experiment, facts.problem, start.model, start.link)
                if last:
                    ledger.reopen(experiment)
                    ledger.admit(facts.holdings)
                else:
                    writing.enter_context(folder.locked())
                    folder.check_free(resume=False)
                    if secret:
                        secret.save()
                    ledger.begin(experiment, facts, start)
                return_freed_memory()  # writing a crowd's facts takes 100 MB
                referee, model = _train(federation, ledger, start, on_round)
                network.load(model.tensors)
                folder.write("model.safetensors", safetensors.torch.save(network.state_dict()))
                summary = conclude(self, federation, referee, ledger, model, network)
            if again and referee.verdict != DIVERGED:
                whole = replace(self, loaded=replace(self.loaded, experiment=experiment), code=code)
                whole = replace(whole, problem=facts.problem)
                if experiment.baselines.run:
                    summary["baselines"] = baselines.run(whole, model.tensors, folder)
                summary |= personalising.after_rounds(whole, model.tensors, folder, summary)
            folder.write_summary(summary)
            report(folder.path)
        if referee.verdict == DIVERGED:
            attacked = "Try a robust strategy" if experiment.attack else ""
            raise DivergedError(
                f"Training diverged. {referee.reason} "
                f"{attacked or 'Lower training.lr or set scaling.inputs'}, and start a new run. "
                f"The last finite model is in {folder.path}."
            )
        return summary

    def resolve(self) -> tuple[Experiment, UserCode, Strategy]:
        """Settle all that does not depend on what the clients say."""
        experiment, code, strategy = self.loaded.experiment, self.code, self.strategy
        changes: dict[str, Any] = {"device": device_of(experiment)}
        if strategy:
            changes["strategy"] = strategy_settings.Strategy(fraction=experiment.strategy.fraction)
        if experiment.attack:
            training = [name for name, data in self.loaded.clients.items() if "train" in data]
            changes["attack"] = attacks.resolve(experiment.attack, training, experiment.seed)
        experiment = experiment.model_copy(update=changes)
        if code.model is not None:
            experiment = experiment.with_(
                "model", name=None, factory=None, hidden=None, dropout=None
            )
        elif experiment.model.factory:
            code = replace(code, model=load_function(experiment.model.factory, "model.factory"))
        if not strategy:
            experiment, strategy = named.resolve(experiment)
        if experiment.privacy:
            experiment = privacy.resolve(experiment, strategy)
        experiment = availability.resolve(experiment)
        experiment = compression.resolve(experiment, isinstance(strategy.correction, LocalStep))
        if experiment.baselines.run:
            experiment = baselines.resolve(experiment, self.loaded)
        if isinstance(strategy.correction, LocalStep):
            if experiment.training.precision != "float32":
                raise CoveyError(
                    "training.precision has no effect on a strategy's own local step. Remove it, "
                    "and use torch.autocast there."
                )
            notices.log.warning(
                "This strategy has its own local step, so it trains on the plain trainer."
            )
        return experiment, code, strategy


def _train(
    federation: Federation, ledger: Ledger, start: Checkpoint, on_round: OnRound | None
) -> tuple[Referee, Model]:
    experiment, last = federation.experiment, start
    referee = Referee(experiment, len(federation.server.holders("train")), federation.server.real)
    for record in ledger.records:
        referee.see(record)
    for last, record in run_rounds(federation, referee, start, ledger.commit):
        notices.mention_rejections(record)
        progress = Progress(last.round, experiment.rounds, dict(record), last.model.tensors)
        answer = on_round and on_round(progress)
        if isinstance(answer, bool | np.bool_) and answer and not referee.verdict:
            referee.end("stopped", "The callback ended it.")
        if federation.server.real and federation.server.admit():
            ledger.admit(federation.server.holdings)
    return referee, last.model
