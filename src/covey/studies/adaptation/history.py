"""What a run has learned from: the first run's data, and that of each adaptation since."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from covey.api.result import Result
from covey.data.loading import load_clients
from covey.data.samples import holding
from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.files import stored, versioned
from covey.runs.folder import FORMAT_VERSION, RunFolder
from covey.studies.adaptation import newcomers, rows
from covey.studies.adaptation.newcomers import Step

FILE = "adaptation.json"

Digests = dict[str, str]


@dataclass(frozen=True)
class Old:
    """The old clients' data.

    Attributes:
        clients: The first run's splits, less what it held out, and what was adapted on since.
        rest: What adaptations were only tested on, so that a later one may still use it.
    """

    clients: rows.Clients
    rest: rows.Clients

    def seen(self, step: Step) -> set[int]:
        """The rows that are not new to this step."""
        parts = rows.parts_of(self.clients, "train", "validation", "test")
        parts += [] if step.new else rows.parts_of(self.rest, "test")
        return rows.marks_in(samples for _, _, samples in parts)

    def apart_from(self, new: rows.Clients) -> "Old":
        """The same, without what is now among the new data."""
        if not self.rest:
            return self
        taken = rows.marks_in(samples for data in new.values() for samples in data.values())
        parts = rows.parts_of(self.rest, "test")
        return replace(
            self, rest=rows.gather((c, s, rows.without(it, taken)) for c, s, it in parts)
        )

    def untrained(self) -> rows.Clients:
        """What no run trained on."""
        parts = rows.parts_of(self.clients, "validation", "test")
        return rows.gather(parts + rows.parts_of(self.rest, "test"))


@dataclass(frozen=True)
class History:
    """`adaptation.json`: enough to find a run's old data again without the earlier runs.

    Attributes:
        first: The settings of the run that was trained from scratch.
        digests: Of its clients' data, less what it held out.
        trained: Every client that has trained so far.
        steps: Each adaptation, with the digests of its new data.
    """

    format_version: int
    first: dict[str, Any]
    digests: Digests
    trained: list[str]
    steps: list[tuple[Step, Digests]]

    @staticmethod
    def of(run: Result) -> "History":
        """A finished run's history."""
        if (path := run.path / FILE).exists():
            with stored(path) as text:
                versioned(text, FORMAT_VERSION, run.path)
                return _HISTORY.validate_json(text)
        holdout, held = run.experiment.split.kind == "holdout", run.facts.holdings
        old = {k: it.digest for k, it in held.items() if not holdout or {*it.samples} != {"test"}}
        trained = [name for name, it in held.items() if "train" in it.samples]
        return History(FORMAT_VERSION, run.experiment.table(), old, trained, [])

    @property
    def experiment(self) -> Experiment:
        """The first run's settings."""
        return Experiment.model_validate(self.first)

    def then(self, step: Step, new: rows.Clients) -> "History":
        """The history after one more adaptation."""
        joined = [name for name, _, _ in rows.parts_of(new, "train") if name not in self.trained]
        steps = [*self.steps, (step, _digests(new))]
        return replace(self, trained=self.trained + joined, steps=steps)

    def save(self, folder: RunFolder) -> None:
        """Keep it in an adapted run's folder."""
        folder.write(FILE, _HISTORY.dump_json(self, indent=1))

    def recall(self, moved: Path | None, given: dict[str, Any], threads: int) -> Old | None:
        """Read and split the old data as it was, or return `None` if it is out of reach."""
        first = self.experiment
        path = None if given else moved or first.data.path
        places = [it.data if it.data and it.data.exists() else moved for it, _ in self.steps]
        if not (given or moved or (path and path.exists() and all(places))):
            return None
        loaded = load_clients(first.with_("data", path=path), given, threads).clients
        clients = {name: data for name, data in loaded.items() if name in self.digests}
        _check(_digests(clients), self.digests)
        kept = ["train", "validation", *["test"] * (first.split.kind != "holdout")]
        old = Old(rows.gather(rows.parts_of(clients, *kept)), {})
        for (step, digests), place in zip(self.steps, places, strict=True):
            groups, _ = newcomers.read(
                first, replace(step, data=place), given.get("train"), threads
            )
            groups = [group for group in groups if group.client in digests]
            trained = [name for name, _, _ in rows.parts_of(old.clients, "train")]
            new = newcomers.cut(groups, step, trained, old.seen(step))
            _check(_digests(new), digests)
            used = rows.parts_of(old.clients, *kept) + rows.parts_of(new, "train", "validation")
            rest = rows.parts_of(old.apart_from(new).rest, "test") + rows.parts_of(new, "test")
            old = Old(rows.gather(used), rows.gather(rest))
        return old


_HISTORY = TypeAdapter(History)


def _digests(clients: rows.Clients) -> Digests:
    return {name: holding(name, data).digest for name, data in clients.items()}


def _check(found: Digests, before: Digests) -> None:
    """With other files the split falls otherwise, and trained-on data would pass for untrained."""
    if changed := [name for name in before if found.get(name) != before[name]]:
        raise CoveyError(
            f"The old data of {listing(changed, 5)} has changed since the run. Name it as it was "
            "with --old-data, and keep new files in a folder of their own, for --data."
        )
