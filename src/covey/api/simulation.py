"""Join data, fleet, round loop and run folder into one simulated run."""

import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version

import safetensors.torch
from torch import nn
from xxhash import xxh3_64_hexdigest

from covey import strategies
from covey.api.result import Progress
from covey.clients.host import Host
from covey.clients.runtime import resolve_device
from covey.data.loading import Loaded
from covey.errors import CoveyError, DivergedError, listing
from covey.experiment.plugins import load_function, source_digest
from covey.experiment.schema import Experiment
from covey.federation import problem as problems
from covey.federation.loop import Checkpoint, run_rounds
from covey.federation.server import Server
from covey.federation.stopping import DIVERGED, Referee
from covey.fleets.local import local_fleet
from covey.models import building
from covey.models.building import UserCode
from covey.models.network import Network
from covey.models.state import Model, Tensors
from covey.runs import resuming
from covey.runs.folder import FORMAT_VERSION, Facts, RunFolder
from covey.runs.ledger import Ledger
from covey.runs.report.page import write_report
from covey.runs.summary import summarise
from covey.statistics.holdings import agree
from covey.strategies import Strategy

log = logging.getLogger("covey")


class Simulation:
    """One run of loaded data on the local fleet. What comes from Python replaces the file's."""

    def __init__(
        self, loaded: Loaded, code: UserCode, weights: Tensors | None, strategy: Strategy | None
    ) -> None:
        experiment = loaded.experiment
        experiment = experiment.model_copy(update={"device": resolve_device(experiment.device)})
        if code.model is not None:
            experiment = experiment.with_(
                "model", name=None, factory=None, hidden=None, dropout=None
            )
        elif experiment.model.factory:
            code = replace(code, model=load_function(experiment.model.factory, "model.factory"))
        if strategy:
            experiment = experiment.with_("strategy", name=None, factory=None)
        elif not experiment.strategy.factory:
            experiment = experiment.fill("strategy", name="fedavg")
        self._experiment, self._loaded, self._code, self._weights = (
            experiment,
            loaded,
            code,
            weights,
        )
        self._strategy = strategy or strategies.from_settings(experiment.strategy)
        _mention_faults(loaded)

    def run(
        self, folder: RunFolder, resume: bool, on_round: Callable[[Progress], object] | None
    ) -> None:
        """Train to the end. A new folder is made only once everything has been checked."""
        host = Host(self._experiment, self._code, self._strategy.correction, self._loaded.clients)
        ledger, last = Ledger(folder), None
        with ExitStack() as stack:
            if resume and folder.started:
                stack.enter_context(folder.locked())
                last, host.states = ledger.recover()
            server = Server(stack.enter_context(local_fleet(host)))
            experiment, facts, network = self._agree(server)
            if last:
                resuming.check_settings(experiment, folder.experiment(), last.round)
                resuming.check_facts(facts, folder.facts())
                server.set_up(facts.problem, last.model)
                _reopen(folder, experiment, ledger)
            else:
                last = self._start(network)
                server.set_up(facts.problem, last.model)
                stack.enter_context(folder.locked())
                folder.check_free(resume=False)
                ledger.begin(last)
                folder.write_experiment(experiment)
                folder.write_facts(facts)

            referee = Referee(experiment, len(server.holders("train")))
            for record in ledger.records:
                referee.see(record)
            problem = facts.problem
            rounds = run_rounds(
                experiment, problem, self._strategy, server, referee, last, ledger.commit
            )
            for last, record in rounds:
                if rejected := record.get("rejected"):
                    why = listing((f"{name} ({reason})" for name, reason in rejected.items()), 3)
                    log.warning("Round %d: rejected the update of %s.", last.round, why)
                progress = Progress(last.round, experiment.rounds, dict(record), last.model.tensors)
                if on_round and on_round(progress) is True and not referee.verdict:
                    referee.end("stopped", "The callback ended it.")

            network.load(last.model.tensors)
            folder.write("model.safetensors", safetensors.torch.save(network.state_dict()))
            held_out = [split for split in ("validation", "test") if server.holders(split)]
            scored = [] if referee.verdict == DIVERGED else held_out or ["train"]
            tallies = {split: server.evaluate(last.model, split)[0] for split in scored}
            summary = summarise(experiment, problem, referee, ledger.records, tallies)
            if scored and self._loaded.diagnose:
                summary["diagnostics"] = self._loaded.diagnose(Network(network.module, problem))
            folder.write_summary(summary)
            write_report(folder)
        if referee.verdict == DIVERGED:
            raise DivergedError(
                f"Training diverged. {referee.reason} Lower training.lr or set scaling.inputs, and "
                f"start a new run. The last finite model is in {folder.path}."
            )

    def _agree(self, server: Server) -> tuple[Experiment, Facts, Network]:
        """Settle the problem and the settings with the clients, and build the first model."""
        problem = agree(server.holdings)
        experiment = problems.resolve(self._experiment, problem, self._code, server)
        network = building.build(experiment, self._code.model, problem)
        problem = building.settle(network)
        weights = experiment.model.weights if self._weights is None else self._weights
        if weights is not None:
            building.load_weights(network, weights)
        facts = Facts(
            FORMAT_VERSION,
            problems.fit(experiment, problem, server),
            server.holdings,
            self._loaded.split,
            asdict(self._loaded.findings),
            self._fingerprints(network, weights is not None),
            {name: version(name) for name in ("covey", "torch", "numpy")},
        )
        return experiment, facts, network

    def _start(self, network: Network) -> Checkpoint:
        tensors = {name: t.detach().clone().contiguous() for name, t in network.tensors().items()}
        model = Model(tensors, building.roles(network, self._experiment.model))
        if broken := [name for name, t in model.parameters.items() if not t.isfinite().all()]:
            raise CoveyError(f"The initial weights have NaN or infinity in {listing(broken, 3)}.")
        return Checkpoint(0, model, self._strategy.init(model))

    def _fingerprints(self, network: Network, with_weights: bool) -> dict[str, str]:
        experiment, module = self._experiment, network.module
        files = {
            "model's file": experiment.model.factory,
            "reader": experiment.data.reader,
            "strategy's file": experiment.strategy.factory,
        }
        shapes = [(k, t.shape, t.dtype, t.requires_grad) for k, t in network.tensors().items()]
        layers = [_describe(layer) for layer in module.modules()]
        texts: Mapping[str, object] = {
            "model": self._code.model is not None and (layers, shapes),
            "loss": self._code.loss and _describe(self._code.loss),
            "strategy": not experiment.strategy.name and _describe(self._strategy),
        }
        found = {key: source_digest(file) for key, file in files.items() if file}
        found |= {
            key: xxh3_64_hexdigest(repr(text).encode()) for key, text in texts.items() if text
        }
        if with_weights:
            found["initial weights"] = xxh3_64_hexdigest(
                safetensors.torch.save(network.state_dict())
            )
        return found


def _describe(thing: object) -> object:
    """What tells one piece of a user's code from another, and is the same in a new process."""
    if isinstance(thing, bool | int | float | str | None):
        return thing
    if isinstance(thing, nn.Module):
        return type(thing).__name__, thing.extra_repr()
    if inspect.isfunction(thing):
        constants = [it for it in thing.__code__.co_consts if isinstance(it, int | float)]
        return thing.__name__, thing.__code__.co_names, constants
    if isinstance(thing, Strategy | strategies.Correction | strategies.Rule):
        return type(thing).__name__, {key: _describe(it) for key, it in vars(thing).items()}
    return getattr(thing, "__name__", type(thing).__name__)


def _reopen(folder: RunFolder, experiment: Experiment, ledger: Ledger) -> None:
    (folder.path / "summary.json").unlink(missing_ok=True)
    folder.write_experiment(experiment)
    folder.write_records(ledger.records)


def _mention_faults(loaded: Loaded) -> None:
    findings = loaded.findings
    if findings.skipped:
        reasons = (f"{name} ({reason})" for name, reason in findings.skipped.items())
        count = len(findings.skipped)
        log.warning("Skipped %d of %d files: %s.", count, findings.files, listing(reasons, 5))
    if findings.damaged:
        names = listing(findings.damaged, 3)
        log.warning("Damaged files, used in part (%d): %s.", len(findings.damaged), names)
    if findings.ignored:
        names = listing(findings.ignored, 3)
        log.warning("Other files in the folder, not read (%d): %s.", len(findings.ignored), names)
