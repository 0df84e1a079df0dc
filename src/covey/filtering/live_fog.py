"""The fog on MQTT."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from paho.mqtt.client import Client

from covey.errors import CoveyError
from covey.filtering.broker import Broker, disconnect, log
from covey.filtering.fog import Alert, Fog
from covey.filtering.journal import Journal
from covey.filtering.traffic import down_topic, up_topic

_TURN = 0.2  # seconds between looks at the matrix and the clock
_SAVE = 2.0  # seconds


def run_fog(
    fog: Fog,
    broker: Broker,
    out: str | Path,
    *,
    stop: threading.Event | None = None,
    on_ready: Callable[[], object] = lambda: None,
    on_alert: Callable[[Alert], object] = lambda alert: None,
) -> None:
    """Reconstruct into the folder `out`, until `stop` is set or the process is interrupted."""
    stop = stop or threading.Event()
    with Journal(Path(out), fog) as journal:
        server = _Server(fog, broker.topic, journal)
        topics = [up_topic(broker.topic, "+")]
        client = broker.connect("fog", topics, server.receive, server.greet, persistent=True)
        try:
            server.attach(client)
            on_ready()
            while not stop.wait(_TURN):
                for alert in server.turn():
                    on_alert(alert)
        finally:
            disconnect(client)
        for alert in server.turn():
            on_alert(alert)


class _Server:
    """Packets are handled on the client's thread, so a backlog stays with the broker."""

    def __init__(self, fog: Fog, topic: str, journal: Journal) -> None:
        self._fog, self._topic, self._journal = fog, topic, journal
        self._prefix = len(up_topic(topic, ""))
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._fault: Exception | None = None
        self._saved = time.monotonic()

    def attach(self, client: Client) -> None:
        with self._lock:
            self._client = client
            self._send()

    def greet(self) -> None:
        """A broker that has restarted may have lost the standing orders."""
        with self._lock:
            self._fog.repeat_orders()
            self._send()

    def receive(self, topic: str, packet: bytes) -> None:
        device, fog = topic[self._prefix :], self._fog
        with self._lock:
            try:
                self._journal.add(fog.receive(device, packet) if packet else fog.lose(device))
                self._send()
            except CoveyError as error:
                fog.counts["refused"] += 1
                if fog.counts["refused"].bit_count() == 1:  # ever more seldom
                    log.warning("A packet from %.120r was refused. %s", device, error)
            except Exception as error:  # such as a full disk: it must end the fog, not this thread
                self._fault = error

    def turn(self) -> list[Alert]:
        with self._lock:
            if self._fault:
                raise self._fault
            self._journal.add(self._fog.advance())
            self._journal.add_alerts(alerts := self._fog.alerts())
            self._send()
            self._journal.flush()
            if time.monotonic() - self._saved >= _SAVE:
                self._journal.save()
                self._saved = time.monotonic()
        return alerts

    def _send(self) -> None:
        if self._client and self._client.is_connected():  # else the fog keeps them, one a device
            for device, orders in self._fog.orders():
                topic = down_topic(self._topic, device)
                self._client.publish(topic, orders, qos=1, retain=device is None)
