"""Replay labelled recordings through `watch`: what it finds, how late, and its false alarms."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from covey.data.findings import Findings
from covey.data.labels import as_classes
from covey.data.patterns import Pattern, Source, choose, find
from covey.data.spellings import spelled_as
from covey.errors import CoveyError, suggestion
from covey.inference.live.events import END, Event
from covey.inference.live.sources import open_source
from covey.inference.live.watcher import Rules, Watcher, watched
from covey.inference.predictor import Predictor

UNLABELLED = "(unlabelled)"
_HOUR = 3600


@dataclass
class Alarms:
    """What `watch` raised during the recordings, or labelled intervals, of one label.

    Attributes:
        found: In how many of them it raised their own class; `None` if that is not watched.
        repeats: Further events of their own class.
        false_alarms: Events of any other class.
        delays: For each one found, the seconds from its start until the event.
    """

    count: int = 0
    hours: float = 0.0
    found: int | None = None
    repeats: int = 0
    false_alarms: int = 0
    delays: list[float] = field(default_factory=list)

    @property
    def per_hour(self) -> float:
        """False alarms in an hour of this label."""
        return self.false_alarms / self.hours if self.hours else 0.0


def replay(
    predictor: Predictor,
    rules: Rules,
    folder: Path,
    pattern: str | None,
    labels: Path | None,
    only: Mapping[str, list[str]],
) -> dict[str, Alarms]:
    """Each file is watched on its own, from its first byte."""
    classes, data = [*map(str, predictor.problem.classes or ())], predictor.experiment.data
    raised = {classes[index] for index in watched(predictor, rules.classes)}
    sources = _sources(folder, pattern or data.pattern, labels, only)
    intervals = {}
    if labels:
        from covey.data.intervals import read_intervals

        intervals = read_intervals(labels, data, sources)
    tallies = defaultdict[str, Alarms](Alarms)
    for source in choose(sources, only, Findings(), data):
        parts = open_source(source.path, follow=False, from_end=False, baud=None)
        events = list(Watcher(predictor, rules, clock=lambda: 0.0).follow(parts, source.name))
        assert events[-1].event == END
        if not labels:
            spans = [(0.0, events[-1].seconds, source.fields["label"])]
        elif own := intervals.get(source.name):
            spans = list(zip(own.starts, own.ends, own.labels.tolist(), strict=True))
        else:
            spans = []
        _count(tallies, events, spans, classes, raised, data.classes or {})
    return dict(sorted(tallies.items()))


def _sources(
    folder: Path, written: str | None, labels: Path | None, only: Mapping[str, list[str]]
) -> list[Source]:
    if not folder.is_dir():
        raise CoveyError(f"{folder} is not a folder. Name the folder of recordings.")
    pattern = Pattern(written or "*")
    if ("label" in pattern.fields) == bool(labels):
        raise CoveyError("Give either a --pattern with a {label} field, or --labels and none.")
    for key in only.keys() - set(pattern.fields):
        raise CoveyError(f"--only: the pattern has no {{{key}}}. {suggestion(key, pattern.fields)}")
    found = find(folder, pattern, Findings())
    return [it for it in found if not (labels and labels.exists() and it.path.samefile(labels))]


def _count(
    tallies: defaultdict[str, Alarms],
    events: list[Event],
    spans: list[tuple[float, float, str]],
    classes: list[str],
    raised: set[str],
    renamed: Mapping[str, str],
) -> None:
    """An event is right if the windows behind it overlap an interval of its class."""
    length = events[-1].seconds
    left = [event for event in events if event.event in raised and event.start is not None]
    for start, end, label in spans:
        tally, name = tallies[label], str(as_classes(np.array([label]), renamed)[0])
        name = spelled_as(name, classes)
        tally.count, tally.hours = (
            tally.count + 1,
            tally.hours + max(0, min(end, length) - start) / _HOUR,
        )
        if name in raised:
            own = [
                it
                for it in left
                if it.event == name and (it.start or 0) < end and it.seconds > start
            ]
            left = [event for event in left if event not in own]
            tally.found = (tally.found or 0) + bool(own)
            tally.repeats += len(own[1:])
            tally.delays += [float(event.seconds - start) for event in own[:1]]
    for event in left:
        middle = ((event.start or 0) + event.seconds) / 2
        during = (label for start, end, label in spans if start <= middle <= end)
        tallies[next(during, UNLABELLED)].false_alarms += 1
    if (rest := length - sum(max(0, min(end, length) - start) for start, end, _ in spans)) > 0:
        tallies[UNLABELLED].count += 1
        tallies[UNLABELLED].hours += rest / _HOUR
