"""What a served run refuses: settings that need pooled data, and sites that do not fit."""

import logging
from collections.abc import Mapping
from typing import Any

from covey.data.sources import source as data_source
from covey.devices import terms
from covey.errors import CoveyError, SpellingError, listing
from covey.experiment.availability_settings import CLOCK
from covey.experiment.loading import Source, load, recipes
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Partition
from covey.fleets.checks import check_holding
from covey.fleets.network.protocol import Hello
from covey.statistics.holdings import agree

log = logging.getLogger("covey")


def for_devices(source: Source, overrides: Mapping[str, Any], kind: str) -> Experiment:
    """Refuse what only a simulation can do. A recipe's stand-in for real sites just gives way."""
    experiment = load(source, overrides)
    if source in recipes() and not any(key.startswith("partition") for key in overrides):
        experiment = experiment.model_copy(update={"partition": Partition()})
    simulated = {
        "[partition] pools the data to deal it out. Remove it, or --set partition.kind=field": (
            experiment.partition.kind != "field"
        ),
        "baselines.run pools the data. Remove it: each site gets its own comparison": (
            experiment.baselines.run
        ),
        "[attack] is simulated. Remove it": experiment.attack is not None,
        f"fleet.kind {experiment.fleet.kind!r} is another fleet. Remove it": (
            experiment.fleet.kind not in ("local", kind)
        ),
    }
    for reason, applies in simulated.items():
        if applies:
            raise CoveyError(f"On real devices, {reason}.")
    if experiment.personalisation:
        experiment = experiment.with_("personalisation", compare=False)
    if own := data_source(experiment):  # which may choose the model
        experiment = experiment.model_copy(update={"model": own.resolve(experiment).model})
    if clock := [key for key in CLOCK if getattr(experiment.availability, key) is not None]:
        log.warning("The real links and devices stand in for availability.%s.", listing(clock))
    return experiment.with_("data", path=None).with_("availability", **dict.fromkeys(CLOCK))


def admit(
    experiment: Experiment, name: str, hello: Hello, others: Mapping[str, Hello], late: bool
) -> None:
    """Check a site's shapes, columns and classes against those of the others.

    One that is `late` joins a model whose classes are settled.
    """
    held = hello.holding
    check_holding(held)
    terms.adopt(experiment, hello.settings)
    personal = experiment.personalisation and experiment.personalisation.method != "fine-tune"
    if (experiment.model.local or personal) and "train" not in held.samples:
        raise CoveyError("Each site trains tensors of its own here, so none can only evaluate.")
    if not others:
        return
    first = next(iter(others))
    terms.check_alike({first: others[first].settings, name: hello.settings})
    known = {label for other in others.values() for label in other.holding.labels}
    new = [label for label in held.labels if label not in known]
    advice = " A site maps its own names with --rename OLD=NEW."
    compared = others if new else {first: others[first]}
    try:
        agree({key: other.holding for key, other in compared.items()} | {name: held})
    except SpellingError as error:
        raise CoveyError(f"{error}{advice}") from None
    if late and new:
        raise CoveyError(
            f"Training has begun, with the classes {listing(sorted(known))}, so the model has no "
            f"output for {listing(new)}.{advice}"
        )


def mention_lone_classes(hellos: Mapping[str, Hello]) -> None:
    """A class that one site alone holds may be another's under a different name."""
    for name, hello in hellos.items() if 1 < len(hellos) <= 50 else ():
        known = {it for key, own in hellos.items() if key != name for it in own.holding.labels}
        if lone := [label for label in hello.holding.labels if label not in known]:
            log.warning("Only %s has the class %s.", name, listing(lone))
