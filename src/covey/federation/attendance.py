"""Carry out a round's exchanges, and record who took part and what that cost."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from covey.experiment.schema import Experiment
from covey.federation.clock import Clock
from covey.federation.messages import Journey, Train
from covey.federation.server import Server
from covey.updates import wire
from covey.updates.compression import uplink
from covey.updates.updates import Updates

MOST_NAMED = 500
"""With more clients than this, a record counts them and does not name them."""


class Attendance:
    """Keeps the `record` of one round. Real links are measured, and simulated ones worked out."""

    def __init__(
        self, experiment: Experiment, server: Server, record: dict[str, Any], offline: list[str]
    ) -> None:
        self._experiment, self._server, self._record = experiment, server, record
        self._offline = offline
        clocked = experiment.availability.clocked and not server.real
        self._clock = Clock(experiment, server.trait) if clocked else None
        self._note("offline", offline)

    def train_offline(self, task: Train, flops: float) -> None:
        """Have those who are offline train on. In effect nothing is sent, and nobody waits."""
        self._server.train(replace(task, offline=True), self._offline)
        self._count_flops(self._offline, flops)

    def train(
        self, task: Train, deliveries: Sequence[tuple[list[str], Train]], flops: float
    ) -> Updates:
        """The usable updates that arrive in time.

        Args:
            deliveries: The task in each form that some clients get it, those furthest behind first.
            flops: Of training on one sample.
        """
        down = {name: n for names, own in deliveries for n in [wire.length(own)] for name in names}
        asked, closes = list(down), 0.0
        if self._clock:
            expected = self._journeys(down, flops, self._upload(task))
            closes = self._clock.closes(expected)
            asked = [name for name in asked if expected[name].seconds <= closes]
        # The task of those furthest behind has all that the others need.
        updates, journeys = self._server.train(deliveries[0][1] if deliveries else task, asked)
        answered = {*updates.clients, *updates.rejected}
        if self._server.real:
            down |= dict.fromkeys(down, 0) | {it.client: it.bytes_down for it in journeys}
        elif self._clock:
            sent = updates.sent / max(1, len(asked))
            journeys = list(self._journeys({k: down[k] for k in asked}, flops, sent).values())
        late = [name for name in down if name not in answered]
        self._record["bytes_down"] += sum(down.values())
        self._record["bytes_up"] += updates.sent
        self._note("late", late)
        if len(updates.clients) < len(self._server.holders("train")) and not task.exchange:
            self._note("took_part", updates.clients, even_if_none=True)
        self._count_flops(down if self._clock else answered, flops)
        self._time([it for it in journeys if it.client in answered], closes if late else 0.0)
        return updates

    def _journeys(self, down: dict[str, int], flops: float, up: float) -> dict[str, Journey]:
        assert self._clock
        return {k: self._clock.journey(k, n, self._work(k, flops), up) for k, n in down.items()}

    def _upload(self, task: Train) -> int:
        """The bytes that an update is expected to have, before it is made."""
        tensors = [t for k, t in task.model.items() if k not in task.frozen] + [
            *task.extra.values()
        ]
        return uplink(self._experiment).length(tensor.shape for tensor in tensors)

    def _work(self, name: str, flops: float) -> float:
        samples = self._server.holdings[name].samples["train"]
        return flops * samples * self._experiment.training.epochs

    def _count_flops(self, names: Iterable[str], flops: float) -> None:
        if flops:
            done = sum(round(self._work(name, flops)) for name in names)
            self._record["flops"] = self._record.get("flops", 0) + done

    def _time(self, journeys: Sequence[Journey], closes: float) -> None:
        """An exchange lasts as long as its slowest client, and then any wait for the deadline."""
        if not journeys:
            return
        slowest = max(journeys, key=lambda it: it.seconds)
        parts = {"compute": slowest.compute, "transfer": slowest.transfer}
        parts["waiting"] = max(0.0, closes - slowest.seconds)
        before = self._record.get("clock", {})
        self._record["clock"] = {key: before.get(key, 0.0) + it for key, it in parts.items()}

    def _note(self, key: str, names: Sequence[str], even_if_none: bool = False) -> None:
        """Under the server's noise, who was drawn is a secret."""
        if (names or even_if_none) and not self._experiment.server_adds_noise:
            if len(self._server.holdings) <= MOST_NAMED:
                self._record[key] = list(dict.fromkeys([*self._record.get(key, ()), *names]))
            else:
                self._record[key] = max(self._record.get(key, 0), len(names))
