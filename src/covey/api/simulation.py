"""Join data, fleet, round loop and run folder into one simulated run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import safetensors.torch

from covey.api import baselines, notices, personalising
from covey.api.fingerprints import fingerprints
from covey.api.result import Progress, report
from covey.clients.host import Host
from covey.data.loading import Loaded
from covey.data.samples import Findings
from covey.errors import CoveyError, DivergedError, listing
from covey.experiment import strategy_settings
from covey.experiment.plugins import load_function
from covey.experiment.schema import Experiment
from covey.federation import availability, privacy
from covey.federation import problem as problems
from covey.federation.fleet import Fleet
from covey.federation.loop import Checkpoint, run_rounds
from covey.federation.round import Federation, size
from covey.federation.server import Server
from covey.federation.stopping import DIVERGED, Referee
from covey.fleets.kinds import device_of, simulated_fleet
from covey.models import building
from covey.models.building import UserCode
from covey.models.flops import flops_a_sample
from covey.models.network import Network
from covey.models.state import Model, Tensors
from covey.privacy.secret import Secret
from covey.runs import resuming
from covey.runs.cost import cost
from covey.runs.folder import FORMAT_VERSION, Facts, RunFolder
from covey.runs.ledger import Ledger
from covey.runs.summary import summarise
from covey.statistics.holdings import Problem, agree
from covey.strategies import LocalStep, Strategy, named
from covey.updates import attacks, compression

OnRound = Callable[[Progress], object]

_KEY = "privacy key"


@dataclass(frozen=True)
class Simulation:
    """One run of loaded data on a fleet. What comes from Python replaces the file's.

    Attributes:
        weights: A `state_dict` to start from.
        grown: Whether `weights` may have other shapes than the model as it is built.
        problem: An earlier run's classes and fitted scaling, to keep in place of fitting anew.
        fleet: Opens the fleet for a host. Real devices hold their own data, so theirs has none.
    """

    loaded: Loaded
    code: UserCode
    weights: Tensors | None = None
    strategy: Strategy | None = None
    grown: bool = False
    problem: Problem | None = None
    fleet: Callable[[Host], AbstractContextManager[Fleet]] = simulated_fleet

    def run(
        self, folder: RunFolder, resume: bool, on_round: OnRound | None = None
    ) -> dict[str, Any]:
        """Train to the end, and return the summary. A new folder is made once all is checked."""
        experiment, code, strategy = self.resolve()
        ledger, last, states = Ledger(folder), None, dict[str, Tensors]()
        secret = Secret() if experiment.privacy else None
        with ExitStack() as writing:
            if resume and folder.started:
                writing.enter_context(folder.locked())
                last, states = ledger.recover()
                if secret and (name := folder.facts().code.get(_KEY)):
                    secret = Secret.load(name)
            # The fleet takes the data over, unless the baselines will need it again.
            afterwards = experiment.baselines.run or experiment.personalisation
            again = bool(afterwards and self.loaded.clients)
            clients = dict(self.loaded.clients) if again else self.loaded.clients
            host = Host(experiment, code, strategy.correction, secret, clients, states)
            with self.fleet(host) as fleet:
                federation, facts, network = self._agree(
                    host, strategy, Server(fleet, experiment), bool(last)
                )
                experiment = federation.experiment
                if last:
                    resuming.check_settings(experiment, folder.experiment(), last.round, fleet.real)
                    resuming.check_facts(facts, folder.facts(), fleet.real)
                start = last or _first_checkpoint(federation, network)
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
                referee, model = _train(federation, ledger, start, on_round)
                network.load(model.tensors)
                folder.write("model.safetensors", safetensors.torch.save(network.state_dict()))
                summary = self._summary(federation, referee, ledger, model, network)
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
            notices.log.warning(
                "This strategy has its own local step, so it trains on the plain trainer."
            )
        return experiment, code, strategy

    def _agree(
        self, host: Host, strategy: Strategy, server: Server, resumed: bool
    ) -> tuple[Federation, Facts, Network]:
        """Settle the problem and the settings with the clients, and build the first model."""
        found, code, secret = agree(server.holdings), host.code, host.secret
        problem = problems.continued(self.problem, found) if self.problem else found
        experiment = problems.resolve(host.experiment, problem, code, server)
        network = building.build(experiment, code.model, problem)
        experiment = personalising.resolve(experiment, network, server.holdings)
        problem = self.problem or building.settle(network)
        weights = experiment.model.weights if self.weights is None else self.weights
        if self.grown and self.weights:
            network.load(self.weights)
        elif weights is not None:
            building.load_weights(network, weights)
        elif not resumed:
            building.load_published(network)
        known = fingerprints(experiment, code, strategy, network, weights is not None)
        problem = self.problem or problems.fit(experiment, problem, server)
        network = Network(network.module, problem)
        building.try_out(network)
        strategy = strategy.prepare(network)
        if secret:
            experiment, known[_KEY] = privacy.calibrate(experiment, strategy), secret.name
        facts = Facts(
            FORMAT_VERSION,
            problem,
            server.holdings,
            self.loaded.split,
            asdict(Findings() if secret else self.loaded.findings),
            known,
            {name: version(name) for name in ("covey", "torch", "numpy")},
        )
        flops = 0.0 if secret else _flops(network, experiment)
        return Federation(experiment, problem, strategy, server, secret, flops), facts, network

    def _summary(
        self,
        federation: Federation,
        referee: Referee,
        ledger: Ledger,
        model: Model,
        network: Network,
    ) -> dict[str, Any]:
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
        elif scored and self.loaded.diagnose and not ledger.personal:
            summary["diagnostics"] = self.loaded.diagnose(network)
        for split in scored:
            if absent := [
                name for name in server.holders(split) if name not in tallies.get(split, ())
            ]:
                words = (
                    f"No {split} scores came from {listing(absent)}, so the figures leave them out."
                )
                summary.setdefault("notices", []).append(words)
        return summary


def _flops(network: Network, experiment: Experiment) -> float:
    """Of one sample, for each value that trains, so that the count follows a model that grows."""
    model = Model(network.tensors(), building.roles(network, experiment.model))
    trained = [name for name, role in model.roles.items() if role.scope != "frozen"]
    return flops_a_sample(network, trained) / size(model)


def _first_checkpoint(federation: Federation, network: Network) -> Checkpoint:
    tensors = {name: t.detach().clone().contiguous() for name, t in network.tensors().items()}
    model = Model(tensors, building.roles(network, federation.experiment.model))
    if broken := [name for name, t in model.parameters.items() if not t.isfinite().all()]:
        raise CoveyError(f"The initial weights have NaN or infinity in {listing(broken, 3)}.")
    return Checkpoint(0, model, federation.strategy.init(model))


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
