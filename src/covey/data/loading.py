"""Gather every client's data for a simulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from covey.data import arrays, recordings, splits
from covey.data.deferred import CROWD
from covey.data.describing import describe_split
from covey.data.findings import Findings
from covey.data.given import add_given
from covey.data.labels import check_classes
from covey.data.partitions import partition
from covey.data.samples import ClientData, holding
from covey.data.sources import source
from covey.errors import CoveyError, EmptySplitError
from covey.experiment.schema import Experiment
from covey.text import natural

_IDLE_SHARES = {"none": {"test", "validation"}, "given": {"test"}, "recording": set[str]()}


@dataclass(frozen=True)
class Loaded:
    """The clients' data, and the experiment with its data settings resolved."""

    experiment: Experiment
    clients: dict[str, ClientData]
    findings: Findings
    split: str
    """How the test set was chosen, in a sentence or two."""
    diagnose: Callable[[Any], dict[str, Any]] | None = None
    """Given the final `Network`, figures for the report that only a simulation can work out."""
    named: Findings | None = None
    """Where `findings` withholds the files' names, the findings with them."""


def load_clients(
    experiment: Experiment, given: Mapping[str, Any], threads: int, some_classes: bool = False
) -> Loaded:
    """Read the experiment's files, or take the samples `given` from Python by split.

    With `some_classes`, the data may lack labels that `data.classes` names.
    """
    findings, folder = Findings(), experiment.data.path
    if given and experiment.data.format != "npz":
        raise CoveyError(f"data.format is {experiment.data.format!r}, so data must be a folder.")
    if "train" not in given and folder is None:
        raise CoveyError("Say where the data is, with --data PATH or data.path.")
    if experiment.privacy and experiment.privacy.unit == "record":
        if experiment.split.stratified:
            raise CoveyError("split.stratified lets one record move others, so privacy forbids it.")
        experiment = experiment.with_("split", stratified=False)
    if experiment.split.holdout:
        experiment = experiment.fill("split", kind="holdout")

    if experiment.data.format == "table":
        from covey.data.tables import forecasting, plain

        kind = forecasting if experiment.series else plain
        experiment, clients = kind.read_clients(
            _with_validation(kind.resolve(experiment)), findings
        )
    elif own := source(experiment):
        experiment, clients = own.read_clients(
            _with_validation(own.resolve(experiment)), findings, threads
        )
        if experiment.data.classes and not some_classes:
            check_classes(experiment.data.classes, findings.fields["label"])
    elif folder and experiment.data.recordings:
        experiment, clients = recordings.read_clients(
            _with_validation(recordings.resolve(experiment)),
            folder,
            findings,
            threads,
            some_classes,
        )
    else:
        if (apart := given.keys() - {"train"}) and experiment.split.kind not in (None, "given"):
            raise CoveyError(f"{min(apart)} data has no effect unless split.kind is 'given'.")
        whole = (
            arrays.read_npz_clients(folder, experiment.split, findings)
            if folder and "train" not in given
            else {}
        )
        findings.fields = {"client": sorted(add_given(whole, given), key=natural)}
        experiment, clients = _split_arrays(experiment, whole)
    _check_splits(experiment, clients)
    if experiment.partition.kind != "field":
        numbered = experiment.data.recordings or experiment.data.format in ("images", "npz")
        clients = partition(clients, experiment.partition, experiment.seed, numbered)
    clients = {name: clients[name] for name in sorted(clients, key=natural)}
    if len(clients) < CROWD:
        clients = {name: dict(data) for name, data in clients.items()}
    diagnose = None
    if experiment.forecast:
        from covey.data.tables import diagnostics

        # A copy, since the fleet empties the mapping as it hands clients to its workers.
        diagnose = partial(diagnostics.diagnose, experiment, dict(clients))
    split = describe_split(experiment, clients)
    if experiment.images and not experiment.images.report_names:
        from covey.data.images.describing import without_names

        return Loaded(experiment, clients, without_names(findings), split, named=findings)
    return Loaded(experiment, clients, findings, split, diagnose)


def _with_validation(experiment: Experiment) -> Experiment:
    """Validate on a tenth, unless the user made the splits and no stopping rule needs it."""
    kind, stop = experiment.split.kind, experiment.stop
    unasked = kind == "none" or (kind == "given" and not (stop.active and stop.on == "validation"))
    return experiment.fill("split", validation=0.0 if unasked else 0.1)


def _split_arrays(
    experiment: Experiment, whole: dict[str, ClientData]
) -> tuple[Experiment, dict[str, ClientData]]:
    if not whole:
        raise CoveyError("data has no clients.")
    if experiment.split.kind is None:
        kind = arrays.default_kind(whole)
        if idle := experiment.split.model_fields_set & _IDLE_SHARES[kind]:
            raise CoveyError(
                f"split.{min(idle)} needs split.kind: 'time' if rows are in time order, "
                "'recording' if each row stands alone, or 'random'."
            )
        experiment = experiment.fill("split", kind=kind)
    experiment = _with_validation(experiment)
    if experiment.split.kind == "holdout":
        splits.check_holdout([{"client": name} for name in whole], experiment.split)
    elif (
        experiment.split.kind == "given"
        and arrays.default_kind(whole) != "given"
        and not isinstance(experiment.split, splits.SiteSplit)
    ):
        raise CoveyError("split.kind 'given' needs test data: arrays x_test and y_test.")
    if any("validation" in data for data in whole.values()) and experiment.split.kind == "given":
        experiment = experiment.with_("split", validation=0.0)
    cut = {
        name: arrays.split_client(name, data, experiment.split, experiment.seed)
        for name, data in whole.items()
    }
    if experiment.split.kind in ("holdout", "recording", "random"):
        _refuse_copies(whole)
    return experiment, {name: data for name, data in cut.items() if data}


def _refuse_copies(clients: dict[str, ClientData]) -> None:
    seen: dict[str, str] = {}
    for name, data in clients.items():
        if (first := seen.setdefault(holding(name, data).digest, name)) != name:
            raise CoveyError(
                f"Clients {first!r} and {name!r} hold the same samples, so training would see the "
                "test data. Remove one."
            )


def _check_splits(experiment: Experiment, clients: dict[str, ClientData]) -> None:
    split = experiment.split
    if isinstance(split, splits.SiteSplit):
        return
    present = {name for data in clients.values() for name in data}
    if "train" not in present:
        raise EmptySplitError(
            f"split.kind {split.kind!r} leaves nothing to train on. Hold out less."
        )
    expected = split.kind == "holdout" or (split.kind not in ("none", "given") and split.test)
    if expected and "test" not in present:
        raise EmptySplitError(
            f"split.kind {split.kind!r} leaves nothing to test on: the recordings are too few, too "
            "short, unusable, or copies of training files. Raise split.test or choose another kind."
        )
