"""Decide which of a client's windows are for training, validation and testing."""

from dataclasses import dataclass, replace

import numpy as np

from covey.data import splits
from covey.data.findings import Findings
from covey.data.patterns import Pattern, Source
from covey.data.preparing import Windows
from covey.data.samples import TEST, TRAIN, VALIDATION
from covey.data.spellings import among
from covey.data.wearables import sensors
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Split
from covey.text import natural

LAST = "last"
"""In a holdout, each client's own highest value of the field."""


@dataclass
class Entry:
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

    def of_labels(self, wanted: list[str] | None) -> "Entry":
        """Only the windows with these labels, if any are named."""
        if wanted is None:
            return self
        kept = among(self.labels, wanted)
        windows = replace(self.windows, x=self.windows.x[kept], spans=self.windows.spans[kept])
        return Entry(self.source, windows, self.labels[kept], self.side[kept])


def vantage(data: Data) -> str:
    """The field that tells apart recordings which were made of one performance."""
    return "position" if data.wearable else "rx"


def check_holdout(sources: list[Source], split: Split) -> None:
    """Refuse a held-out field or value that the data lacks."""
    fields = [source.fields for source in sources]
    seen, holdout = splits.values(fields), dict(split.holdout or {})
    holdout |= {
        key: [*(it for it in wanted if it != LAST), *seen[key]]
        for key, wanted in holdout.items()
        if LAST in wanted and key in seen
    }
    splits.check_holdout(fields, split.model_copy(update={"holdout": holdout}))


def _spelled_out(split: Split, fields: list[dict[str, str]]) -> Split:
    """With a value for `LAST`, where the field has several values and none is that word."""
    holdout = dict(split.holdout or {})
    for key, wanted in holdout.items():
        seen = {own[key] for own in fields if key in own}
        if LAST in wanted and LAST not in seen and len(seen) > 1:
            holdout[key] = [max(seen, key=natural) if it == LAST else it for it in wanted]
    return split.model_copy(update={"holdout": holdout})


def assign(entries: list[Entry], experiment: Experiment) -> None:
    """Choose the sides of one client's windows, from that client's files alone."""
    split, seed = experiment.split, experiment.seed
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
        own = _spelled_out(split, [entry.source.fields for entry in entries])
        for entry in entries:
            if split.kind == "holdout":
                entry.side[:] = splits.held_out([entry.source.fields], own)[0]
            elif split.kind == "given":
                entry.side[:] = splits.given(entry.source.fields["split"], entry.source.name)
        if any(entry.side[0] == VALIDATION for entry in entries):
            return
        free = [entry for entry in entries if entry.side[0] == TRAIN]
        _draw_whole(free, seed, split, experiment.data)
        # Testing on a later recording means nothing once every earlier one only validates.
        if own.holdout != (split.holdout or {}) and not any(it.side[0] == TRAIN for it in free):
            for entry in free:
                entry.side[:] = TRAIN


def _draw_whole(entries: list[Entry], seed: int, split: Split, data: Data) -> None:
    """Draw sides for whole recordings. Copies of one file go together."""
    originals = {entry.windows.digest: entry for entry in reversed(entries)}
    names = [entry.source.name for entry in originals.values()]
    if not split.stratified:
        names = [_performance(entry.source, data) for entry in originals.values()]
    labels = [entry.label for entry in originals.values()]
    drawn = splits.draw(names, labels, seed, split, testing=split.kind == "recording")
    sides = dict(zip(originals, drawn, strict=True))
    for entry in entries:
        entry.side[:] = sides[entry.windows.digest]


def _performance(source: Source, data: Data) -> str:
    """A name that several receivers, or devices on one body, share: each draws the same side."""
    if (key := vantage(data)) not in source.fields:
        return source.name
    if data.format == "sensors":
        return sensors.without(key, source, data)
    if data.pattern:
        return Pattern(data.pattern).without(key, source.name)
    return "/".join(value for name, value in source.fields.items() if name != key)


def unscore_copies(entries: list[Entry], findings: Findings) -> None:
    """A copy of a file that the model has seen, under any name or client, is no test of it."""
    seen: dict[str, Entry] = {}
    for side in range(TEST + 1):
        whole = [entry for entry in entries if (entry.side == side).all()]
        for entry in whole:
            if original := seen.get(entry.windows.digest):
                entry.side[:] = splits.LEFT_OUT
                findings.skipped[entry.source.name] = (
                    f"it is a copy of {original.source.name}, which is in another split"
                )
        seen = {entry.windows.digest: entry for entry in whole} | seen
