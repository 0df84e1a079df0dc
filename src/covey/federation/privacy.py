"""The server's part in privacy: settle the noise before the run, and add it where it is trusted."""

from dataclasses import replace
from typing import Any

import torch

from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.models.state import Model, Tensors
from covey.privacy.secret import Secret
from covey.strategies import Strategy
from covey.updates.privacy import add_noise
from covey.updates.updates import Updates


def resolve(experiment: Experiment, strategy: Strategy) -> Experiment:
    """Refuse whatever would leak, and choose where the noise goes."""
    settings, scaling = experiment.privacy, experiment.scaling
    assert settings
    by_client, rule = settings.unit == "client", strategy.rule
    if by_client:
        noise = "clients" if rule.needs_every_update else "server"
        experiment = experiment.fill("privacy", noise=noise)
    leaks = {
        "scaling.inputs would be fitted on the data. Use 'minmax' with public scaling.bounds": (
            scaling.inputs != "none" and not scaling.bounds
        ),
        "scaling.target would be fitted on the data. Use 'minmax' with scaling.target_bounds": (
            scaling.target != "none" and not scaling.target_bounds
        ),
        "training.class_weights 'balanced' counts the data. State the weights, or 'none'": (
            experiment.training.class_weights == "balanced"
        ),
        "[stop] would tie the model to scores without noise. Remove it": experiment.stop.active,
        "strategy.z 'search' looks at scores without noise. Use 'auto' or a number": (
            experiment.strategy.z == "search"
        ),
        "this strategy sends more than the update, without noise. Choose another": (
            strategy.correction.sends_more
        ),
        "this strategy chooses its own clients, which the accounting does not cover": (
            type(strategy).choose is not Strategy.choose
        ),
        "the server's noise suits only a mean. Set privacy.noise = 'clients'": (
            experiment.server_adds_noise and rule.needs_every_update
        ),
        "model.local would put tensors without noise in the run folder. Share them": (
            by_client and bool(experiment.model.local)
        ),
        "training.activity_l1 is not part of record-level training. Remove it": (
            not by_client and experiment.training.activity_l1 > 0
        ),
        "record-level training is in float32. Remove training.precision": (
            not by_client and experiment.training.precision != "float32"
        ),
    }
    for reason, applies in leaks.items():
        if applies:
            raise CoveyError(f"Under privacy, {reason}.")
    return experiment


def calibrate(experiment: Experiment, strategy: Strategy) -> Experiment:
    """Find the noise for the budget, or refuse more rounds than a stated budget covers."""
    from covey.privacy import accounting

    settings = experiment.privacy
    assert settings
    planned = _spending(experiment, strategy, experiment.rounds)
    if not settings.noise_multiplier:
        multiplier = accounting.calibrate(planned, settings.epsilon or 0, settings.delta)
        return experiment.with_("privacy", noise_multiplier=multiplier)
    spent = accounting.epsilon([planned], settings.delta)
    if settings.epsilon and spent > settings.epsilon:
        raise CoveyError(
            f"{experiment.rounds} rounds at a noise multiplier of {settings.noise_multiplier:.4g} "
            f"would spend ε = {spent:.4g}, past privacy.epsilon ({settings.epsilon:g}). Use fewer "
            "rounds; a run cannot go on past its budget."
        )
    return experiment


def spent(experiment: Experiment, strategy: Strategy, rounds: int) -> dict[str, Any]:
    """The guarantee after so many rounds."""
    from covey.privacy import accounting

    settings = experiment.privacy
    assert settings
    found = accounting.statement(
        settings.unit, _spending(experiment, strategy, rounds), settings.delta
    )
    return found | {"noise": settings.noise or "clients", "clip": settings.clip}


def sample(clients: list[str], fraction: float, secret: Secret, round: int) -> list[str]:
    """Each client by a secret coin of its own, which is what the accounting assumes."""
    coins = secret.generator("clients", round).random(len(clients))
    return [clients[number] for number in (coins < fraction).nonzero()[0]]


def noisy_mean(
    updates: Updates, trained: Tensors, experiment: Experiment, everyone: int, random: Any
) -> Updates:
    """Noise on the sum, over the expected number of clients. A round without any gets it too."""
    settings = experiment.privacy
    assert settings and settings.noise_multiplier
    sums = updates.change or {name: torch.zeros_like(t)[None] for name, t in trained.items()}
    deviation = settings.noise_multiplier * settings.clip
    noisy = add_noise(Updates(change=sums), deviation, [random]).change
    expected = experiment.strategy.fraction * everyone
    mean = {name: tensor / expected for name, tensor in noisy.items()}
    return replace(updates, clients=["everyone"], samples=[1], change=mean, summed=True)


def mend(model: Model) -> Model:
    """Noise can take a variance below zero. Mending it afterwards costs no privacy."""
    variances = {k: t.abs() for k, t in model.shared.items() if k.endswith("running_var")}
    return replace(model, tensors=model.tensors | variances)


def _spending(experiment: Experiment, strategy: Strategy, rounds: int) -> Any:
    from covey.privacy.accounting import Spending

    settings = experiment.privacy
    assert settings
    multiplier, releases = settings.noise_multiplier or 1.0, rounds * strategy.most_exchanges
    if settings.unit == "record":
        steps = releases * experiment.training.steps(settings.steps_an_epoch)
        return Spending(multiplier, steps, settings.sample_rate, counts=True)
    # A server that sees the updates knows who took part, and one draw covers one release only.
    hidden = experiment.server_adds_noise and strategy.most_exchanges == 1
    return Spending(multiplier, releases, experiment.strategy.fraction if hidden else 1.0)
