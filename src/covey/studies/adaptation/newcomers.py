"""Find the new data, and cut it into a share to adapt on and the rest to test on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from covey.data import recordings, splits
from covey.data.findings import Findings
from covey.data.loading import load_clients
from covey.data.samples import Samples, client_name
from covey.data.spellings import spelled_as
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Partition, Split
from covey.randomness import derive
from covey.studies.adaptation import rows

Scheme = Literal["alone", "federated", "both"]

NODE, LINK = "node", ("tx", "rx")


@dataclass(frozen=True)
class Step:
    """All that decides which new data an adaptation uses, and for what.

    Attributes:
        data: Where it is, unless it came from Python.
        new: The values that its fields must have. Empty for whatever was never seen.
        validation: The part of `fraction` that validates.
    """

    data: Path | None
    new: dict[str, list[str]]
    scheme: Scheme
    fraction: float
    validation: float
    seed: int


@dataclass(frozen=True)
class Group:
    """Samples whose fields are all the same."""

    client: str
    fields: dict[str, str]
    samples: Samples

    @property
    def moment(self) -> str:
        """A name that receivers share when they recorded the same transmission."""
        linked = set(LINK) <= self.fields.keys()
        return "/".join(v for key, v in self.fields.items() if not (linked and key == "rx"))

    def values(self, key: str) -> list[str]:
        """A field's value. A node is at either end of a link."""
        return [self.fields[key]] if key in self.fields else [self.fields[end] for end in LINK]


def fields_of(experiment: Experiment) -> list[str]:
    """The fields that the data has."""
    data = experiment.data
    return recordings.fields_of(data) if data.recordings else ["client"]


def read(
    experiment: Experiment, step: Step, given: Any, threads: int
) -> tuple[list[Group], Findings]:
    """The data that has the step's field values, prepared as the run prepared its own."""
    fields, owner = fields_of(experiment), experiment.data.client or []
    whole = {"split": Split(kind="none"), "partition": Partition()}
    settings = experiment.model_copy(update=whole).with_("data", path=step.data)
    if experiment.data.recordings:
        # With a client for each combination of fields, a client's name tells its fields.
        settings = settings.with_("data", client=fields, only=_still_only(experiment, step))
    loaded = load_clients(
        settings, {} if step.data else {"train": given}, threads, some_classes=True
    )
    groups = []
    for name, data in loaded.clients.items():
        own = dict(zip(fields, name.split("/", len(fields) - 1), strict=bool(fields)))
        client = client_name(own, owner) if experiment.data.recordings else name
        groups.append(Group(client, own, data["train"]))
    return _matching(groups, step.new), loaded.findings


def _still_only(experiment: Experiment, step: Step) -> dict[str, list[str]] | None:
    """`data.only` may be what kept the new data from the run."""
    if not step.new and step.data != experiment.data.path:
        return None
    named = {*step.new, *(LINK if NODE in step.new else ())}
    return {k: it for k, it in (experiment.data.only or {}).items() if k not in named} or None


def _matching(groups: list[Group], new: dict[str, list[str]]) -> list[Group]:
    known = splits.values([group.fields for group in groups])
    if set(LINK) <= known.keys():
        known.setdefault(NODE, sorted({node for end in LINK for node in known[end]}))
    new = {key: [spelled_as(it, known.get(key, ())) for it in own] for key, own in new.items()}
    for key, values in new.items():
        if key not in known:
            raise CoveyError(f"--new: there is no field {key!r}. {suggestion(key, known)}")
        if lacking := [value for value in values if value not in known[key]]:
            raise CoveyError(
                f"--new: no data has {key} = {lacking[0]!r}. It has {listing(known[key])}."
            )
    found = [it for it in groups if all(set(it.values(k)) & set(v) for k, v in new.items())]
    if not found:
        raise CoveyError("--new: no data has all of these values together.")
    return found


def cut(groups: list[Group], step: Step, old: Collection[str], seen: set[int]) -> rows.Clients:
    """The splits of the new data that the scheme uses, given the old clients and their rows."""
    groups = [replace(it, samples=rows.without(it.samples, seen)) for it in groups]
    groups = [it for it in groups if len(it.samples)]
    if not groups:
        raise CoveyError(
            "Nothing there is new: the run has used all of it. Name what it held out with --new, "
            "or other files with --data."
        )
    groups = _of_scheme(groups, step.scheme, old)
    taken, rest = _divide(groups, step.fraction, derive(step.seed, "adapt"))
    checking, training = _divide(taken, step.validation, derive(step.seed, "adapt", "validate"))
    if not training or (step.validation and not checking):
        lacking = "validate" if training else "train"
        raise CoveyError(f"--fraction {step.fraction:g} leaves nothing to {lacking} on. Raise it.")
    if step.fraction < 1 and not rest:
        raise CoveyError(f"--fraction {step.fraction:g} leaves nothing to test on. Lower it.")
    sides = {"train": training, "validation": checking, "test": rest}
    return rows.gather((it.client, side, it.samples) for side, own in sides.items() for it in own)


def _of_scheme(groups: list[Group], scheme: Scheme, old: Collection[str]) -> list[Group]:
    if scheme == "alone":  # a new location may bring no new client
        return [it for it in groups if it.client not in old] or groups
    if scheme == "federated" and not (groups := [it for it in groups if it.client in old]):
        raise CoveyError(
            "In this scheme only the old clients train, and they hold none of the new data. "
            "Use --scheme both, where the new clients join them."
        )
    return groups


def _divide(groups: list[Group], share: float, seed: int) -> tuple[list[Group], list[Group]]:
    masks = rows.draw([(it.moment, it.samples) for it in groups], share, seed)

    def side(drawn: bool) -> list[Group]:
        places = (np.flatnonzero(mask == drawn) for mask in masks)
        pairs = zip(groups, places, strict=True)
        return [replace(it, samples=it.samples.select(at)) for it, at in pairs if len(at)]

    return side(True), side(False)
