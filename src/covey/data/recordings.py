"""Clients from a folder of raw recordings."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from covey.data import splits
from covey.data.labels import as_classes, check_classes
from covey.data.patterns import Pattern, Source, check_spelling, choose, find
from covey.data.preparing import Preparer, Windows
from covey.data.samples import TEST, TRAIN, VALIDATION, ClientData, Findings, Samples
from covey.errors import CoveyError, UnreadableError, listing, suggestion
from covey.experiment.data_settings import Data, Split
from covey.experiment.schema import Experiment
from covey.experiment.signal_settings import Signal
from covey.statistics.holdings import SPLITS

if TYPE_CHECKING:
    from covey.data.intervals import Intervals

_RECEIVER = "rx"


@dataclass
class _Entry:
    """A usable recording, and for each of its windows the label and the side that it is on."""

    source: Source
    windows: Windows
    labels: np.ndarray
    side: np.ndarray

    @property
    def label(self) -> str:
        """The label of most of its windows."""
        labels, counts = np.unique(self.labels, return_counts=True)
        return str(labels[counts.argmax()])


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that follow from the path pattern."""
    fields = Pattern(experiment.data.pattern or "").fields
    if "label" not in fields and not experiment.data.labels:
        raise CoveyError(
            "data.pattern needs a {label} field, which gives each recording's class, or "
            "data.labels a table of time intervals."
        )
    if "label" in fields and experiment.data.labels:
        raise CoveyError("data.pattern's {label} has no effect beside data.labels. Write * for it.")
    if "client" in fields or experiment.partition.kind != "field":
        experiment = experiment.fill("data", client=[key for key in fields if key == "client"])
    if experiment.data.client is None:
        raise CoveyError(
            f"data.client is needed: the fields that name a client, from {listing(fields)}. "
            "Write [] for a single client."
        )
    for setting in ("client", "only"):
        for key in getattr(experiment.data, setting) or ():
            if key not in fields:
                raise CoveyError(
                    f"data.{setting}: data.pattern has no {{{key}}}. {suggestion(key, fields)}"
                )
    if experiment.split.kind == "given" and "split" not in fields:
        raise CoveyError("split.kind 'given' needs a {split} field in data.pattern.")
    experiment = experiment.fill("split", kind="given" if "split" in fields else "recording")
    if _RECEIVER in fields:
        experiment = experiment.fill("split", stratified=False)
    signal = experiment.signal or Signal()
    return experiment.model_copy(update={"signal": signal}).fill("signal", step=signal.window)


def read_clients(
    experiment: Experiment, folder: Path, findings: Findings, threads: int, some_classes: bool
) -> dict[str, ClientData]:
    """Read, window and split every recording, and hand each to its client."""
    data, split, client_fields = experiment.data, experiment.split, experiment.data.client or []
    sources = find(folder, pattern := Pattern(data.pattern or ""), findings)
    intervals = None
    if data.labels:
        sources, intervals = _with_intervals(data, folder / data.labels, sources, findings)
        labels = {label for own in intervals.values() for label in own.labels.tolist()}
    else:
        labels = {source.fields["label"] for source in sources}
        check_spelling(sources, ["label"] * bool(data.classes))
    if not some_classes:
        check_classes(data.classes or {}, labels)
    check_spelling(sources, list(data.only or ()))
    sources = choose(sources, data.only or {}, findings)
    findings.fields = splits.values([source.fields for source in sources])
    if sources and split.kind == "holdout":
        splits.check_holdout([source.fields for source in sources], split)
    check_spelling(sources, [*client_fields, *(split.holdout or ())])

    owned = defaultdict(list)
    for entry in _prepare(experiment, sources, intervals, findings, threads):
        owned["/".join(entry.source.fields[key] for key in client_fields) or "all"].append(entry)
        if intervals and experiment.evaluation.unit == "recording":
            _check_one_class(entry, data.classes or {})
    for entries in owned.values():
        _assign(entries, split, experiment.seed, pattern)
    _unscore_copies([entry for entries in owned.values() for entry in entries], findings)
    # Each client's windows are let go as they are gathered, so that not all are held twice.
    clients = {name: _samples(owned.pop(name), data.classes or {}) for name in list(owned)}
    return {name: own for name, own in clients.items() if own}


def _with_intervals(
    data: Data, table: Path, sources: list[Source], findings: Findings
) -> tuple[list[Source], dict[str, "Intervals"]]:
    """The recordings, less the table of labels if it lies among them, and their intervals."""
    from covey.data.intervals import read_intervals

    sources = [source for source in sources if source.path != table]
    findings.ignored.pop(Path(data.labels or "").as_posix(), None)
    return sources, read_intervals(table, data, sources)


def _prepare(
    experiment: Experiment,
    sources: list[Source],
    intervals: dict[str, "Intervals"] | None,
    findings: Findings,
    threads: int,
) -> list[_Entry]:
    signal = experiment.signal or Signal()
    preparer = Preparer(experiment.data, signal)

    def prepare(source: Source) -> _Entry | str:
        if intervals is not None and source.name not in intervals:
            return "data.labels has no interval for it"
        try:
            windows = preparer(source.path)
        except UnreadableError as error:
            return str(error)  # the error itself would keep the file's bytes alive
        if intervals is None:
            labels = np.full(len(windows.x), source.fields["label"])
        else:
            windows, labels = _labelled(windows, intervals[source.name], signal)
        if not len(labels):
            return f"no window of {signal.window:g} s lies wholly inside one of its intervals"
        return _Entry(source, windows, labels, np.full(len(labels), TRAIN))

    entries: list[_Entry] = []
    pool = ThreadPoolExecutor(threads)
    try:
        for source, entry in zip(sources, pool.map(prepare, sources), strict=True):
            if isinstance(entry, str):
                findings.skipped[source.name] = entry
                continue
            if entry.windows.faults:
                findings.damaged[source.name] = "; ".join(entry.windows.faults)
            findings.traffic[source.name] = entry.windows.traffic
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


def _check_one_class(entry: _Entry, classes: dict[str, str]) -> None:
    if len(found := np.unique(as_classes(entry.labels, classes))) > 1:
        raise CoveyError(
            f"evaluation.unit 'recording' needs one class a recording, but {entry.source.name} "
            f"has {listing(found, 3)}. Set it to 'sample'."
        )


def _check_channels(first: _Entry, other: _Entry) -> None:
    if first.windows.x.shape[1] != other.windows.x.shape[1]:
        raise CoveyError(
            f"{other.source.name} has {other.windows.x.shape[1]} channels but {first.source.name} "
            f"has {first.windows.x.shape[1]}. Use recordings from one antenna set-up, or "
            "signal.features = 'motion', which takes any."
        )


def _assign(entries: list[_Entry], split: Split, seed: int, pattern: Pattern) -> None:
    """Choose the sides of one client's windows, from that client's files alone."""
    validation = split.validation or 0.0
    if split.kind == "time":
        for entry in entries:
            entry.side = splits.by_time(entry.windows.spans, split.test, validation)
    elif split.kind == "random":
        rows = [(entry.source, row) for entry in entries for row in range(len(entry.side))]
        names = [f"{source.name}/{row}" for source, row in rows]
        labels = [label for entry in entries for label in entry.labels.tolist()]
        sides = splits.draw(names, labels, seed, split, testing=True)
        ends = np.cumsum([len(entry.side) for entry in entries])
        for entry, side in zip(entries, np.split(sides, ends[:-1]), strict=True):
            entry.side = side
    else:
        for entry in entries:
            if split.kind == "holdout":
                entry.side[:] = splits.held_out([entry.source.fields], split)[0]
            elif split.kind == "given":
                entry.side[:] = splits.given(entry.source.fields["split"], entry.source.name)
        if any(entry.side[0] == VALIDATION for entry in entries):
            return
        free = [entry for entry in entries if entry.side[0] == TRAIN]
        _draw_whole(free, seed, split, pattern)


def _draw_whole(entries: list[_Entry], seed: int, split: Split, pattern: Pattern) -> None:
    """Draw sides for whole recordings. Copies of one file go together."""
    originals = {entry.windows.digest: entry for entry in reversed(entries)}
    names = [entry.source.name for entry in originals.values()]
    if _RECEIVER in pattern.fields and not split.stratified:
        # Several receivers hear one performance, so each must draw the same side for it.
        names = [pattern.without(_RECEIVER, name) for name in names]
    labels = [entry.label for entry in originals.values()]
    drawn = splits.draw(names, labels, seed, split, testing=split.kind == "recording")
    sides = dict(zip(originals, drawn, strict=True))
    for entry in entries:
        entry.side[:] = sides[entry.windows.digest]


def _unscore_copies(entries: list[_Entry], findings: Findings) -> None:
    """A copy of a file that the model has seen, under any name or client, is no test of it."""
    seen: dict[str, _Entry] = {}
    for side in range(TEST + 1):
        whole = [entry for entry in entries if (entry.side == side).all()]
        for entry in whole:
            if original := seen.get(entry.windows.digest):
                entry.side[:] = splits.LEFT_OUT
                findings.skipped[entry.source.name] = (
                    f"it is a copy of {original.source.name}, which is in another split"
                )
        seen = {entry.windows.digest: entry for entry in whole} | seen


def _samples(entries: list[_Entry], classes: dict[str, str]) -> ClientData:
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
