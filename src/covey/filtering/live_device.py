"""A device on MQTT."""

import threading
import time
from collections.abc import Iterable
from typing import Any

from covey.errors import CoveyError
from covey.filtering import settings
from covey.filtering.broker import Broker, check_level, disconnect, log
from covey.filtering.device import Device
from covey.filtering.traffic import down_topic, up_topic

_MOST_WAITING = 1000  # packets that the broker has not acknowledged
_FAREWELL = 30  # seconds to wait for the last of them


def run_device(
    device: Device,
    name: str,
    readings: Iterable[Any],
    broker: Broker,
    *,
    interval: float = 30.0,
    rate: float | None = None,
    recorded: bool = False,
) -> None:
    """Filter readings until they end, and publish what must be sent.

    Args:
        interval: The most seconds between two packets. Keep it well under the fog's timeout.
        rate: Take no more than so many readings a second.
        recorded: The readings can wait. Otherwise a long outage drops packets, not the sensor.
    """
    check_level(name, "A device's name")
    settings.between("interval", interval, 0.01, 86_400)
    pause = 0.0 if rate is None else 1 / settings.between("rate", rate, 1e-6)
    link = _Link(device, name, broker, interval, recorded)
    try:
        link.wait_for_fog()
        start = time.monotonic()
        for count, reading in enumerate(readings):
            if pause:
                time.sleep(max(start + count * pause - time.monotonic(), 0))
            link.push(reading)
    finally:
        lost = link.close()
    if lost:
        raise CoveyError(f"{lost:,} packets did not reach the broker. Their readings are unknown.")


class _Link:
    """One lock covers the device, so that packets are published in the order of their numbers."""

    def __init__(
        self, device: Device, name: str, broker: Broker, interval: float, recorded: bool
    ) -> None:
        self._device, self._interval, self._recorded = device, interval, recorded
        self._topic = up_topic(broker.topic, name)
        self._lock = threading.Lock()
        self._acknowledged = threading.Condition()
        self._ordered, self._closed = threading.Event(), threading.Event()
        self._waiting = self._dropped = 0
        self._spoke: float | None = None
        topics = [down_topic(broker.topic, None), down_topic(broker.topic, name)]
        self._client = broker.connect(
            f"device/{name}", topics, self._obey, lambda: None, will=self._topic
        )
        self._client.on_publish = self._count
        self._beating = threading.Thread(target=self._beat, daemon=True)
        self._beating.start()

    def wait_for_fog(self) -> None:
        """Until a fog has subscribed, the broker would throw packets away."""
        if not self._ordered.wait(2):
            log.warning(
                "Waiting for a fog to start on this topic, or for leave to read its orders."
            )
            self._ordered.wait()
        if not self._device.ready:
            raise CoveyError("The fog sets no delta. Give --delta here, or there.")

    def push(self, reading: Any) -> None:
        with self._acknowledged:
            while self._waiting >= _MOST_WAITING and (
                self._recorded or self._client.is_connected()
            ):
                self._acknowledged.wait(0.2)
        with self._lock:
            if packet := self._device.push(reading):
                self._publish(packet)

    def close(self) -> int:
        """How many packets were lost."""
        self._closed.set()
        self._beating.join()
        with self._lock:
            for packet in self._device.close() if self._spoke else ():
                self._publish(packet, spare=_MOST_WAITING)
        with self._acknowledged:
            while self._waiting and self._acknowledged.wait(_FAREWELL):
                pass
        disconnect(self._client)
        return self._dropped + self._waiting

    def _publish(self, packet: bytes, spare: int = 0) -> None:
        self._spoke = time.monotonic()
        with self._acknowledged:
            if self._waiting >= _MOST_WAITING + spare + self._recorded:
                self._dropped += 1
                return
            self._waiting += 1
        self._client.publish(self._topic, packet, qos=1)

    def _count(self, *_: Any) -> None:
        with self._acknowledged:
            self._waiting -= 1
            self._acknowledged.notify_all()

    def _obey(self, _: str, orders: bytes) -> None:
        try:
            with self._lock:
                self._device.obey(orders)
            self._ordered.set()
        except CoveyError as error:
            log.warning("Orders were ignored. %s", error)

    def _beat(self) -> None:
        while not self._closed.wait(self._interval / 10):
            with self._lock:
                due = self._spoke and time.monotonic() - self._spoke >= 0.9 * self._interval
                if due and self._client.is_connected() and self._waiting < _MOST_WAITING // 2:
                    self._publish(self._device.heartbeat())
