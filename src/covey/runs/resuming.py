"""Make sure that a resumed run is the same run."""

from collections.abc import Iterator
from typing import Any

from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.runs.folder import Facts

# Where things are may change. What is in them is compared by fingerprint.
_FREE = {
    "rounds",
    "note",
    "fleet.address",
    "fleet.nodes",
    "data.path",
    "data.cache",
    "data.reader",
    "evaluation.beta",  # it only picks the threshold, which each ending does anew
    "model.factory",
    "model.weights",
    "strategy.factory",
}
_ADVICE = "Resume it as it was started, or choose another --out."


def inherit(experiment: Experiment, stored: Experiment) -> Experiment:
    """Keep the defaults that came from the machine or from the first number of rounds."""
    if experiment.device == "auto":
        experiment = experiment.model_copy(update={"device": stored.device})
    experiment = experiment.fill("fleet", workers=stored.fleet.workers)
    if experiment.privacy and stored.privacy:
        experiment = experiment.fill("privacy", noise_multiplier=stored.privacy.noise_multiplier)
    return experiment.fill("training", decay_rounds=stored.training.decay_rounds)


def check_settings(
    experiment: Experiment, stored: Experiment, done: int, real: bool = False
) -> None:
    """Refuse any change of settings but more rounds, or of how long to wait for `real` devices."""
    free = _FREE | ({"availability.deadline", "availability.quorum"} if real else set())
    afterwards = ("baselines.", *["personalisation."] * bool(experiment.personalisation))
    new, old = dict(dotted(experiment.table())), dict(dotted(stored.table()))
    changes = [
        f"{key} was {old.get(key, 'unset')!r} and is now {new.get(key, 'unset')!r}"
        for key in {**old, **new}
        if key not in free and not key.startswith(afterwards) and old.get(key) != new.get(key)
    ]
    if changes:
        raise CoveyError(f"Cannot resume with other settings: {listing(changes, 3)}. {_ADVICE}")
    if experiment.rounds < done:
        raise CoveyError(f"Cannot resume: {done} rounds are done. Set rounds to {done} or more.")


def check_facts(facts: Facts, stored: Facts, real: bool = False) -> None:
    """Refuse other data or other code. Among `real` devices there may be newcomers."""
    old = stored.holdings
    new = {name: held for name, held in facts.holdings.items() if name in old or not real}
    if changed := [name for name in {**old, **new} if old.get(name) != new.get(name)]:
        raise CoveyError(f"Cannot resume: the data of {listing(changed, 5)} has changed. {_ADVICE}")
    if changed := [
        k for k in {**stored.code, **facts.code} if stored.code.get(k) != facts.code.get(k)
    ]:
        raise CoveyError(f"Cannot resume: the {listing(changed)} changed. {_ADVICE}")


def dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
