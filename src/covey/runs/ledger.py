"""Commit rounds to a run folder, and pick up from the last one."""

from dataclasses import replace
from time import perf_counter

from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.federation.loop import Checkpoint
from covey.federation.round import Record
from covey.runs.checkpoints import Checkpoints
from covey.runs.folder import Facts, RunFolder
from covey.statistics.holdings import Holding


class Ledger:
    """Keeps the checkpoints and the log of rounds in step."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._checkpoints = Checkpoints(folder.path / "checkpoints")
        self.records: list[Record] = []
        self.archive = self._checkpoints.archive

    def begin(self, experiment: Experiment, facts: Facts, start: Checkpoint) -> None:
        """Make the folder a run. The facts come last, since they mark it as one."""
        self._checkpoints.save(start, {}, {})
        self._folder.write_experiment(experiment)
        self._folder.write_facts(facts)

    def reopen(self, experiment: Experiment) -> None:
        """Take a recovered run up again."""
        self._folder.write_records(self.records)  # first, so that a full disk changes nothing
        (self._folder.path / "summary.json").unlink(missing_ok=True)
        self._folder.write_experiment(experiment)

    def admit(self, holdings: dict[str, Holding]) -> None:
        """Add the devices that have joined since the run began."""
        if (facts := self._folder.facts()).holdings != holdings:
            self._folder.write_facts(replace(facts, holdings=holdings))

    def recover(self) -> Checkpoint:
        """The last committed round, to which `archive` is brought too. It writes nothing."""
        last, _, record = self._checkpoints.load()
        self.records = self._folder.records()
        if len(self.records) == last.round - 1:  # stopped between the checkpoint and its line
            self.records.append(record)
        if len(self.records) != last.round:
            raise CoveyError(
                f"{self._folder.path} is damaged: rounds.jsonl has {len(self.records)} rounds, and "
                f"the last checkpoint is of round {last.round}. Restore it from a copy."
            )
        return last

    def commit(
        self, checkpoint: Checkpoint, states: dict[str, bytes], record: Record, began: float
    ) -> Record:
        """Store a round. Its line comes second, so that its time includes the checkpoint."""
        self._checkpoints.save(checkpoint, states, record | {"seconds": perf_counter() - began})
        record = record | {"seconds": perf_counter() - began}
        self._folder.append_record(record)
        self.records.append(record)
        return record
