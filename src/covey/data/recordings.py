"""Clients from a folder of raw recordings."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covey.data import splits
from covey.data.labels import as_classes, check_classes
from covey.data.patterns import Pattern, Source, check_spelling, choose, find
from covey.data.preparing import Preparer, Windows
from covey.data.samples import TEST, TRAIN, VALIDATION, ClientData, Findings, Samples, by_split
from covey.errors import CoveyError, UnreadableError, listing, suggestion
from covey.experiment.data_settings import Split
from covey.experiment.schema import Experiment
from covey.experiment.signal_settings import Signal


@dataclass
class _Entry:
    """A usable recording, and the side that each of its windows is on."""

    source: Source
    windows: Windows
    side: np.ndarray


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that follow from the path pattern."""
    fields = Pattern(experiment.data.pattern or "").fields
    if "label" not in fields:
        raise CoveyError("data.pattern needs a {label} field, which gives each recording's class.")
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
    signal = experiment.signal or Signal()
    return experiment.model_copy(update={"signal": signal}).fill("signal", step=signal.window)


def read_clients(
    experiment: Experiment, folder: Path, findings: Findings, threads: int
) -> dict[str, ClientData]:
    """Read, window and split every recording, and hand each to its client."""
    split, client_fields = experiment.split, experiment.data.client or []
    sources = find(folder, Pattern(experiment.data.pattern or ""), findings)
    classes = experiment.data.classes or {}
    check_classes(classes, {source.fields["label"] for source in sources})
    check_spelling(sources, [*(experiment.data.only or ()), *["label"] * bool(classes)])
    sources = choose(sources, experiment.data.only or {}, findings)
    findings.fields = splits.values([source.fields for source in sources])
    if sources and split.kind == "holdout":
        splits.check_holdout([source.fields for source in sources], split)
    check_spelling(sources, [*client_fields, *(split.holdout or ())])

    owned = defaultdict(list)
    for entry in _prepare(experiment, sources, findings, threads):
        owned["/".join(entry.source.fields[key] for key in client_fields) or "all"].append(entry)
    for entries in owned.values():
        _assign(entries, split, experiment.seed)
    _unscore_copies([entry for entries in owned.values() for entry in entries], findings)
    return {name: data for name, entries in owned.items() if (data := _samples(entries, classes))}


def _prepare(
    experiment: Experiment, sources: list[Source], findings: Findings, threads: int
) -> list[_Entry]:
    preparer = Preparer(experiment.data, experiment.signal or Signal())
    entries: list[_Entry] = []
    pool = ThreadPoolExecutor(threads)
    try:
        for source, job in [(source, pool.submit(preparer, source.path)) for source in sources]:
            try:
                windows = job.result()
            except UnreadableError as error:
                findings.skipped[source.name] = str(error)
                continue
            if windows.faults:
                findings.damaged[source.name] = "; ".join(windows.faults)
            entries.append(_Entry(source, windows, np.full(len(windows.x), TRAIN)))
            _check_channels(entries[0], entries[-1])
    finally:
        pool.shutdown(cancel_futures=True)
    if preparer.cache:
        preparer.cache.trim()
    if not entries:
        name, reason = next(iter(findings.skipped.items()))
        raise CoveyError(f"None of the {findings.files} recordings can be used. {name}: {reason}.")
    return entries


def _check_channels(first: _Entry, other: _Entry) -> None:
    if first.windows.x.shape[1] != other.windows.x.shape[1]:
        raise CoveyError(
            f"{other.source.name} has {other.windows.x.shape[1]} channels but {first.source.name} "
            f"has {first.windows.x.shape[1]}. Use recordings from one antenna set-up, or "
            "signal.features = 'motion', which takes any."
        )


def _assign(entries: list[_Entry], split: Split, seed: int) -> None:
    """Choose the sides of one client's windows, from that client's files alone."""
    validation = split.validation or 0.0
    if split.kind == "time":
        for entry in entries:
            entry.side = splits.by_time(entry.windows.spans, split.test, validation)
    elif split.kind == "random":
        rows = [(entry.source, row) for entry in entries for row in range(len(entry.side))]
        names = [f"{source.name}/{row}" for source, row in rows]
        labels = [source.fields["label"] for source, _ in rows]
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
        _draw_whole(free, seed, split)


def _draw_whole(entries: list[_Entry], seed: int, split: Split) -> None:
    """Draw sides for whole recordings. Copies of one file go together."""
    originals = {entry.windows.digest: entry.source for entry in reversed(entries)}
    names = [source.name for source in originals.values()]
    labels = [source.fields["label"] for source in originals.values()]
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
    counts = [len(entry.side) for entry in entries]
    samples = Samples(
        {"x": np.concatenate([entry.windows.x for entry in entries])},
        as_classes(np.repeat([it.source.fields["label"] for it in entries], counts), classes),
        np.repeat(np.arange(len(entries)), counts),
    )
    return by_split(samples, np.concatenate([entry.side for entry in entries]))
