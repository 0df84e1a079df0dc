"""A virtual clock: how long an exchange would take on the stated links and processors."""

from collections.abc import Mapping

from covey.experiment.availability_settings import CLOCK, DISTANCES
from covey.experiment.schema import Experiment
from covey.federation.availability import Trait
from covey.federation.messages import Journey


class Clock:
    """Times clients that each download, train and upload, all at once."""

    def __init__(self, experiment: Experiment, trait: Trait) -> None:
        self._settings = experiment.availability
        self._link, self._latency, self._compute = map(trait, CLOCK)

    def journey(self, name: str, down: int, flops: float, up: float) -> Journey:
        """One client's exchange, from its bytes each way and its work."""
        link = self._link[name]
        bytes_a_second = (DISTANCES[link] if isinstance(link, str) else link) * 1e6 / 8
        transfer = (down + up) / bytes_a_second + 2 * self._latency[name] / 1000
        return Journey(name, down, flops / (self._compute[name] * 1e9), transfer)

    def closes(self, journeys: Mapping[str, Journey]) -> float:
        """When the server stops waiting: at the deadline, or after it once it has its quorum."""
        times = sorted(it.seconds for it in journeys.values()) or [0.0]
        if not self._settings.deadline:
            return times[-1]
        quorum = times[min(self._settings.quorum or 1, len(times)) - 1]
        return min(times[-1], max(self._settings.deadline, quorum))
