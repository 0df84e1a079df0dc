"""Before round 1: settle the problem with the clients, and build the first model."""

from __future__ import annotations

from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING

from covey.api import personalising
from covey.api.fingerprints import fingerprints
from covey.clients.host import Host
from covey.data.findings import Findings
from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.federation import privacy
from covey.federation import problem as problems
from covey.federation.loop import Checkpoint
from covey.federation.round import Federation, size
from covey.federation.server import Server
from covey.models import building
from covey.models.flops import flops_a_sample
from covey.models.network import Network
from covey.models.state import Model
from covey.runs.folder import FORMAT_VERSION, Facts
from covey.statistics.holdings import agree
from covey.strategies import Strategy

if TYPE_CHECKING:
    from covey.api.simulation import Simulation

KEY = "privacy key"
"""Among the facts, the name of the key of a private run."""


def agree_on(
    plan: Simulation, host: Host, strategy: Strategy, server: Server, resumed: bool
) -> tuple[Federation, Facts, Network]:
    """Settle the problem and the settings with the clients, and build the first model."""
    found, code, secret = agree(server.holdings), host.code, host.secret
    problem = problems.continued(plan.problem, found) if plan.problem else found
    experiment = problems.resolve(host.experiment, problem, code, server)
    network = building.build(experiment, code.model, problem)
    experiment = personalising.resolve(experiment, network, server.holdings)
    problem = plan.problem or building.settle(network)
    weights = experiment.model.weights if plan.weights is None else plan.weights
    if plan.grown and plan.weights:
        network.load(plan.weights)
    elif weights is not None:
        building.load_weights(network, weights)
    elif not resumed:
        building.load_published(network)
    known = fingerprints(experiment, code, strategy, network, weights is not None)
    problem = plan.problem or problems.fit(experiment, problem, server)
    network = Network(network.module, problem)
    building.try_out(network)
    strategy = strategy.prepare(network)
    if secret:
        experiment, known[KEY] = privacy.calibrate(experiment, strategy), secret.name
    findings = plan.loaded.findings
    facts = Facts(
        FORMAT_VERSION,
        problem,
        server.holdings,
        plan.loaded.split,
        asdict(Findings(readings=findings.readings) if secret else findings),
        known,
        {name: version(name) for name in ("covey", "torch", "numpy")},
    )
    flops = 0.0 if secret else _flops(network, experiment)
    return Federation(experiment, problem, strategy, server, secret, flops), facts, network


def _flops(network: Network, experiment: Experiment) -> float:
    """Of one sample, for each value that trains, so that the count follows a model that grows."""
    model = Model(network.tensors(), building.roles(network, experiment.model))
    trained = [name for name, role in model.roles.items() if role.scope != "frozen"]
    return flops_a_sample(network, trained) / size(model)


def first_checkpoint(federation: Federation, network: Network) -> Checkpoint:
    """Round 0."""
    tensors = {name: t.detach().clone().contiguous() for name, t in network.tensors().items()}
    model = Model(tensors, building.roles(network, federation.experiment.model))
    if broken := [name for name, t in model.parameters.items() if not t.isfinite().all()]:
        raise CoveyError(f"The initial weights have NaN or infinity in {listing(broken, 3)}.")
    return Checkpoint(0, model, federation.strategy.init(model))
