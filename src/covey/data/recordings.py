"""Clients from a folder of raw recordings."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from covey.data import sides, splits, wearables
from covey.data.findings import Findings
from covey.data.labels import as_classes, check_classes
from covey.data.patterns import Pattern, Source, check_only, check_spelling, choose, find, respelled
from covey.data.preparing import Preparer, Windows
from covey.data.readers import amplitudes
from covey.data.samples import TRAIN, ClientData, Samples, client_name
from covey.data.sides import Entry
from covey.data.spellings import Spellings, changed
from covey.data.wearables.triads import with_triads
from covey.errors import CoveyError, UnreadableError, listing, suggestion
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.experiment.signal_settings import Signal
from covey.folders import locate, plain_path
from covey.statistics.holdings import SPLITS

if TYPE_CHECKING:
    from covey.data.intervals import Intervals


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that follow from the path pattern. No file is opened."""
    data, fields = experiment.data, fields_of(experiment.data)
    _check_labelling(data, fields)
    if "client" in fields or experiment.partition.kind != "field":
        experiment = experiment.fill("data", client=[key for key in fields if key == "client"])
    elif data.wearable and "person" in fields:
        experiment = experiment.fill("data", client=["person"])
    if experiment.data.client is None:
        raise CoveyError(
            f"data.client is needed: the fields that name a client, from {listing(fields)}. "
            "Write [] for a single client."
        )
    for setting, known in (("client", fields), ("only", [*fields, "label"])):
        for key in getattr(experiment.data, setting) or ():
            if key not in known:
                where = "data.pattern" if data.pattern else f"format {data.format!r}"
                raise CoveyError(
                    f"data.{setting}: {where} has no {{{key}}}. {suggestion(key, fields)}"
                )
    if experiment.split.kind == "given" and "split" not in fields:
        raise CoveyError("split.kind 'given' needs a {split} field in data.pattern.")
    experiment = experiment.fill("split", kind="given" if "split" in fields else "recording")
    if sides.vantage(data) in fields:
        experiment = experiment.fill("split", stratified=False)
    signal = experiment.signal or Signal()
    if data.wearable:
        signal = with_triads(signal, wearables.layout(data).channels(data))
    step = signal.window / 2 if data.wearable and signal.length > 1 else signal.window
    return experiment.model_copy(update={"signal": signal}).fill("signal", step=step)


def fields_of(data: Data) -> list[str]:
    """What is known about each recording."""
    if data.wearable:
        wearables.layout(data).channels(data)
        return wearables.layout(data).fields(data)
    return Pattern(data.pattern or "").fields


def _check_labelling(data: Data, fields: list[str]) -> None:
    """Labels come from just one place. A public data set's layout says where."""
    if not data.pattern:
        return
    if not ("label" in fields or data.labels or data.label):
        column = "data.label a column, " * data.wearable
        raise CoveyError(
            "data.pattern needs a {label} field, which gives each recording's class, "
            f"{column}or data.labels a table of time intervals."
        )
    if "label" in fields and (data.labels or data.label):
        key = "data.labels" if data.labels else "data.label"
        raise CoveyError(f"data.pattern's {{label}} has no effect beside {key}. Write * for it.")
    if data.labels and data.label:
        raise CoveyError("data.label and data.labels both give the labels. Keep one.")


def read_clients(
    experiment: Experiment, folder: Path, findings: Findings, threads: int, some_classes: bool
) -> tuple[Experiment, dict[str, ClientData]]:
    """Each client's windows by split, and the experiment with what the files settled."""
    data, split, client_fields = experiment.data, experiment.split, experiment.data.client or []
    if data.wearable:
        sources = wearables.layout(data).sources(folder, data, findings)
    else:
        sources = find(folder, Pattern(data.pattern or ""), findings)
    in_paths = [key for key in fields_of(data) if key not in (data.fields or ())]
    sources = respelled(sources, in_paths)
    intervals, only, by_name = None, dict(data.only or {}), "label" in fields_of(data)
    if data.labels:
        sources, intervals = _with_intervals(data, locate(folder, data.labels), sources, findings)
        labels = {label for own in intervals.values() for label in own.labels.tolist()}
    elif by_name:
        labels = {source.fields["label"] for source in sources}
        check_spelling(sources, ["label"] * bool(data.classes))
    if (data.labels or by_name) and not some_classes:
        check_classes(data.classes or {}, labels)
    wanted = None if by_name else only.pop("label", None)
    check_spelling(sources, list(only))
    sources = choose(sources, only, findings, data)
    findings.fields = splits.values([source.fields for source in sources])
    if sources and split.kind == "holdout":
        sides.check_holdout(sources, split)
    check_spelling(sources, [*client_fields, *(split.holdout or ())])

    if data.format == "amplitudes" and not data.order:
        order = amplitudes.first_order((source.path for source in sources), data)
        experiment = experiment.with_("data", order=order)

    entries = _prepare(experiment, sources, intervals, findings, threads)
    if not some_classes:
        amplitudes.check_order(data, findings.readings)
    if data.label and (
        new := Spellings().changes(it for one in entries for it in one.labels.tolist())
    ):
        entries = [replace(entry, labels=changed(entry.labels, new)) for entry in entries]
    if not (by_name or some_classes):
        found = {label for entry in entries for label in np.unique(entry.labels).tolist()}
        check_only({"label": wanted or []}, {"label": found}, data)
        check_classes({} if data.labels else data.classes or {}, found)
    owned = defaultdict(list)
    for entry in (entry.of_labels(wanted) for entry in entries):
        if len(entry.labels):
            owned[client_name(entry.source.fields, client_fields)].append(entry)
            if experiment.evaluation.unit == "recording":
                _check_one_class(entry, data.classes or {})
    entries.clear()
    for own in owned.values():
        sides.assign(own, experiment)
    sides.unscore_copies([entry for own in owned.values() for entry in own], findings)
    # Each client's windows are let go as they are gathered, so that not all are held twice.
    clients = {name: _samples(owned.pop(name), data.classes or {}) for name in list(owned)}
    return experiment, {name: own for name, own in clients.items() if own}


def _with_intervals(
    data: Data, table: Path, sources: list[Source], findings: Findings
) -> tuple[list[Source], dict[str, "Intervals"]]:
    """The recordings, less the table of labels if it lies among them, and their intervals."""
    from covey.data.intervals import read_intervals

    sources = [source for source in sources if source.path != table]
    findings.ignored.pop(plain_path(Path(os.path.relpath(table, data.path)).as_posix()), None)
    return sources, read_intervals(table, data, sources)


def _prepare(
    experiment: Experiment,
    sources: list[Source],
    intervals: dict[str, "Intervals"] | None,
    findings: Findings,
    threads: int,
) -> list[Entry]:
    signal = experiment.signal or Signal()
    preparer = Preparer(experiment.data, signal)

    def prepare(source: Source) -> Entry | str:
        if intervals is not None and source.name not in intervals:
            return "data.labels has no interval for it"
        try:
            windows = preparer(source.path, source.fields)
        except UnreadableError as error:
            return str(error)  # the error itself would keep the file's bytes alive
        if windows.labels is not None:
            labels = windows.labels
        elif intervals is None:
            labels = np.full(len(windows.x), source.fields["label"])
        else:
            windows, labels = _labelled(windows, intervals[source.name], signal)
        if not len(labels):
            return f"no window of {signal.window:g} s lies wholly inside one of its intervals"
        return Entry(source, windows, labels, np.full(len(labels), TRAIN))

    entries: list[Entry] = []
    pool = ThreadPoolExecutor(threads)
    try:
        for source, entry in zip(sources, pool.map(prepare, sources), strict=True):
            if isinstance(entry, str):
                findings.skipped[source.name] = entry
                continue
            if entry.windows.faults:
                findings.damaged[source.name] = "; ".join(entry.windows.faults)
            findings.traffic[source.name] = entry.windows.traffic
            if (shape := entry.windows.traffic.shape) not in findings.readings:
                findings.readings.append(shape)
            entries.append(entry)
            _check_channels(entries[0], entry)
    finally:
        pool.shutdown(cancel_futures=True)
    if preparer.cache:
        preparer.cache.trim()
    if not entries:
        name, reason = next(iter(findings.skipped.items()))
        raise CoveyError(f"None of the {findings.files} recordings can be used. {name}: {reason}.")
    return entries


def _labelled(
    windows: Windows, intervals: "Intervals", signal: Signal
) -> tuple[Windows, np.ndarray]:
    """The windows that have a label, and their labels."""
    ends = windows.spans[:, 1] / signal.rate
    starts = ends - round(signal.window * signal.rate) / signal.rate
    labels = intervals.label(starts, ends)
    kept = (labels != "") & (starts < windows.timed_until)
    faults = list(windows.faults)
    if (late := intervals.starts[-1]) >= (end := ends.max() + signal.window):
        faults.append(f"an interval starts at {late:g} s, but it lasts under {end:.0f} s")
    labelled = replace(windows, x=windows.x[kept], spans=windows.spans[kept], faults=faults)
    return labelled, labels[kept]


def _check_one_class(entry: Entry, classes: dict[str, str]) -> None:
    if len(found := np.unique(as_classes(entry.labels, classes))) > 1:
        raise CoveyError(
            f"evaluation.unit 'recording' needs one class a recording, but {entry.source.name} "
            f"has {listing(found, 3)}. Set it to 'sample'."
        )


def _check_channels(first: Entry, other: Entry) -> None:
    if first.windows.x.shape[1] != other.windows.x.shape[1]:
        raise CoveyError(
            f"{other.source.name} has {other.windows.x.shape[1]} channels but {first.source.name} "
            f"has {first.windows.x.shape[1]}. Use recordings from one antenna set-up, or "
            "signal.features = 'motion', which takes any."
        )


def _samples(entries: list[Entry], classes: dict[str, str]) -> ClientData:
    """Gather each split straight from the recordings, so that no window is copied twice."""
    data = {}
    for code, split in enumerate(SPLITS):
        marks = [entry.side == code for entry in entries]
        if any(own.any() for own in marks):
            pairs = list(zip(entries, marks, strict=True))
            x = [it.windows.x if own.all() else it.windows.x[own] for it, own in pairs]
            data[split] = Samples(
                {"x": np.concatenate(x)},
                as_classes(np.concatenate([it.labels[own] for it, own in pairs]), classes),
                np.repeat(np.arange(len(entries)), [own.sum() for own in marks]),
            )
    return data
