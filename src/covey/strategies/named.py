"""From an experiment's settings to a strategy."""

from covey import strategies as parts
from covey.errors import CoveyError
from covey.experiment.plugins import load_function
from covey.experiment.schema import Experiment
from covey.experiment.strategy_settings import Strategy as Settings
from covey.strategies import Correction, Rule, ServerStep, Strategy
from covey.strategies.sdta import SearchedZ

_SERVER_DEFAULTS = {
    "fedadam": {"server_lr": 0.01, "beta1": 0.9},
    "fedyogi": {"server_lr": 0.01, "beta1": 0.9},
    # Without momentum it overshoots from round to round, and a small CNN stays near chance.
    "fedadagrad": {"server_lr": 0.02, "beta1": 0.8},
    "fedavgm": {"server_lr": 1.0, "beta1": 0.7},
    "sdta": {"server_lr": 1.0},
}


def resolve(experiment: Experiment) -> tuple[Experiment, Strategy]:
    """The strategy that an experiment names, and the experiment with its defaults filled in."""
    if factory := experiment.strategy.factory:
        strategy = load_function(factory, "strategy.factory")()
        if not isinstance(strategy, Strategy):
            raise CoveyError("strategy.factory must return a covey.strategies.Strategy.")
        return experiment, strategy

    experiment = experiment.fill("strategy", name="fedavg")
    for name, defaults in _SERVER_DEFAULTS.items():
        if name in experiment.strategy.parts:
            experiment = experiment.fill("strategy", **defaults)
    settings = experiment.strategy
    correction, server = _correction(experiment), _server(settings)
    if "feddist" in settings.parts:
        order = 1 if settings.distance == "manhattan" else 2
        return experiment, parts.FedDist(
            correction,
            server=server,
            order=order,
            sigmas=settings.sigmas,
            max_growth=settings.max_growth,
        )
    if settings.z == "search":
        if experiment.model.local:
            raise CoveyError(
                "strategy.z 'search' would train model.local in its trials. Use 'auto'."
            )
        return experiment, SearchedZ(correction, _rule(settings), server, settings.search_rounds)
    return experiment, Strategy(correction, _rule(settings), server)


def _correction(experiment: Experiment) -> Correction:
    settings, training = experiment.strategy, experiment.training
    if "mimelite" in settings.parts:
        if training.optimizer != "sgd":
            raise CoveyError("strategy.name 'mimelite' needs training.optimizer = 'sgd'.")
        return parts.ServerMomentum(training.momentum) if training.momentum else Correction()
    if "scaffold" in settings.parts:
        return parts.ControlVariates()
    return parts.Proximal(settings.mu) if "fedprox" in settings.parts else Correction()


def _rule(settings: Settings) -> Rule:
    rules = {
        "sdta": parts.Truncated(
            None if isinstance(settings.z, str) else settings.z, settings.norm_bound
        ),
        "sd-fedavg": parts.SimilarityDriven(settings.alpha, settings.sigma_noise),
        "median": parts.Median(),
        "trimmed-mean": parts.TrimmedMean(settings.trim),
        "krum": parts.Krum(settings.attackers, settings.keep),
    }
    return next((rules[name] for name in settings.parts if name in rules), Rule())


def _server(settings: Settings) -> ServerStep:
    lr, beta1 = settings.server_lr or 1.0, settings.beta1 or 0.0
    for kind in ("adam", "yogi", "adagrad"):
        if f"fed{kind}" in settings.parts:
            return parts.Adaptive(lr, kind, beta1, settings.beta2, settings.tau)
    return parts.Momentum(lr, beta1) if "fedavgm" in settings.parts else ServerStep(lr)
