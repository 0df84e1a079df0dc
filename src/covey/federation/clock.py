"""A virtual clock: how long an exchange would take on the stated links and processors."""

from collections.abc import Mapping, Sequence

from covey.experiment.availability_settings import DISTANCES
from covey.experiment.schema import Experiment
from covey.federation.messages import Journey


class Clock:
    """Times clients that each download, train and upload, all at once."""

    def __init__(self, experiment: Experiment, everyone: Sequence[str]) -> None:
        self._settings = settings = experiment.availability
        links = settings.each("link", everyone).items()
        self._bytes_a_second = {name: DISTANCES.get(it, it) * 1e6 / 8 for name, it in links}
        self._latency = settings.each("latency", everyone)
        self._compute = settings.each("compute", everyone)

    def journey(self, name: str, down: int, flops: float, up: float) -> Journey:
        """One client's exchange, from its bytes each way and its work."""
        transfer = (down + up) / self._bytes_a_second[name] + 2 * self._latency[name] / 1000
        return Journey(name, down, flops / (self._compute[name] * 1e9), transfer)

    def closes(self, journeys: Mapping[str, Journey]) -> float:
        """When the server stops waiting: at the deadline, or after it once it has its quorum."""
        times = sorted(it.seconds for it in journeys.values()) or [0.0]
        if not self._settings.deadline:
            return times[-1]
        quorum = times[min(self._settings.quorum or 1, len(times)) - 1]
        return min(times[-1], max(self._settings.deadline, quorum))
