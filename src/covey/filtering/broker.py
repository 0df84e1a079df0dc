"""The connection to an MQTT broker. It is encrypted unless it stays on this machine."""

import ipaddress
import logging
import queue
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from covey.errors import CoveyError
from covey.filtering.settings import TOPIC, check_name

log = logging.getLogger("covey.filtering")

_PORTS = {"mqtts": 8883, "mqtt": 1883}
_PATIENCE = 15  # seconds
_KEEP_ALIVE = 60  # seconds


@dataclass(frozen=True)
class Broker:
    """Where the broker is, and how to get in.

    Args:
        url: `mqtts://HOST[:PORT]`; or `mqtt://`, without TLS, for a broker on this machine.
        ca: The certificate that signed the broker's. By default the system's are trusted.
        cert: This side's own certificate, if the broker asks for one, with its `key`.
        topic: The prefix of every topic, to keep several fleets apart.
    """

    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    topic: str = TOPIC

    def __post_init__(self) -> None:
        secure, host, _ = self._address()
        if not secure and not _is_local(host):
            raise CoveyError(f"mqtt:// would send readings to {host} unencrypted. Use mqtts://.")
        if not secure and (self.ca or self.cert):
            raise CoveyError("--ca and --cert have no effect without TLS. Use mqtts://.")
        if self.key and not self.cert:
            raise CoveyError("--key has no effect without --cert.")
        if self.password and not self.username:
            raise CoveyError("A password has no effect without --username.")
        for level in self.topic.split("/"):
            check_level(level, "Each part of the topic")

    def connect(
        self,
        name: str,
        topics: list[str],
        on_message: Callable[[str, bytes], None],
        on_connect: Callable[[], None],
        *,
        persistent: bool = False,
        will: str | None = None,
    ) -> Client:
        """A client that has subscribed, and that reconnects by itself. Callbacks run on its thread.

        Args:
            persistent: Have the broker keep messages while this client is away.
            will: A topic that gets an empty message if the connection breaks.
        """
        secure, host, port = self._address()
        client = Client(CallbackAPIVersion.VERSION2, f"{self.topic}/{name}", not persistent)
        verdicts: queue.Queue[str] = queue.Queue(1)

        def conclude(fault: str) -> None:
            if not verdicts.full():
                verdicts.put(fault)
            elif fault:
                log.warning("The broker at %s %s. Trying again.", self.url, fault)

        def connected(_: Client, __: Any, ___: Any, reason: Any, ____: Any) -> None:
            if reason.is_failure:
                conclude(f"refused the connection: {reason}. Check the username and password")
            else:
                client.subscribe([(topic, 1) for topic in topics])

        def subscribed(_: Client, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
            refused = any(it.is_failure for it in reasons)
            on_connect()
            conclude(f"does not let this user read {', '.join(topics)}" if refused else "")

        def disconnected(_: Client, __: Any, ___: Any, reason: Any, ____: Any) -> None:
            if reason.is_failure:
                conclude("closed the connection")

        client.on_connect, client.on_subscribe = connected, subscribed
        client.on_disconnect = disconnected
        client.on_message = lambda _, __, message: on_message(message.topic, bytes(message.payload))
        client.reconnect_delay_set(1, 30)
        if self.username:
            client.username_pw_set(self.username, self.password)
        if will:
            client.will_set(will, b"", qos=1)
        if secure:
            client.tls_set_context(self._context())
        try:
            client.connect(host, port, _KEEP_ALIVE)
        except ssl.SSLCertVerificationError as error:
            why = f"{error.verify_message.rstrip('.')}. Give the right certificate with --ca"
            raise CoveyError(f"The broker at {self.url} is not trusted: {why}.") from None
        except (OSError, UnicodeError) as error:
            raise CoveyError(f"The broker at {self.url} cannot be reached: {error}.") from None
        client.loop_start()
        try:
            fault = verdicts.get(timeout=_PATIENCE)
        except queue.Empty:
            fault = "does not answer"
        conclude("")  # fills the queue, so that later faults are only logged
        if fault:
            disconnect(client)
            raise CoveyError(f"The broker at {self.url} {fault}.")
        return client

    def _address(self) -> tuple[bool, str, int]:
        try:
            parts = urlsplit(self.url)
            if parts.hostname and not set("@?#") & set(self.url) and parts.path in ("", "/"):
                usual = _PORTS[parts.scheme]
                return parts.scheme == "mqtts", parts.hostname, parts.port or usual
        except (ValueError, KeyError):
            pass
        raise CoveyError("The broker must be given as mqtts://HOST[:PORT], with no password in it.")

    def _context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key)
        except OSError as error:
            files = " or ".join(str(it) for it in (self.ca, self.cert, self.key) if it)
            raise CoveyError(f"{files} cannot be read as PEM: {error.strerror}.") from None
        return context


def disconnect(client: Client) -> None:
    """Leave in good order, and end the client's thread."""
    client.disconnect()
    client.loop_stop()


def check_level(name: str, what: str) -> None:
    """A name that is one level of a topic."""
    check_name(name, what)
    if set(name) & set("/+#$"):
        raise CoveyError(f"{what}, {name!r}, may not hold /, +, # or $.")


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
