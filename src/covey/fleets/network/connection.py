"""A device's end: it only dials out, and tries again until the server answers."""

import logging
import math
import random
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import TypeAdapter

from covey import limits
from covey.errors import CoveyError
from covey.federation.orders import Order
from covey.fleets.network import certificates, protocol
from covey.fleets.network.invitations import Invitation
from covey.fleets.network.protocol import Terms

log = logging.getLogger("covey")

_ORDER, _TERMS = TypeAdapter(Order), TypeAdapter(Terms)
_LONGEST_PAUSE = 3.0
_TIMEOUT = httpx.Timeout(2 * protocol.SILENCE, connect=10)  # of silence, not of a whole transfer


class Forgotten(Exception):
    """The server has restarted, so the device must join again."""


class Connection:
    """The requests of one device. `HTTPS_PROXY` and `NO_PROXY` apply."""

    def __init__(self, invitation: Invitation, authority: Path | None) -> None:
        self._url, self._authority = invitation.url, authority
        self._client = httpx.Client(
            base_url=f"{invitation.url}/{protocol.VERSION}",
            verify=certificates.trusting(invitation.certificate, authority),
            headers={"authorization": f"Bearer {invitation.secret}", "accept-encoding": "identity"},
            timeout=_TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=300),
        )
        self._spoke = time.monotonic()

    def terms(self, patience: float = math.inf) -> Terms:
        """The experiment on offer. `patience` is the seconds for which to keep trying."""
        content = self._send("GET", "terms", patience=patience, most=limits.HELLO_BYTES)[1]
        return self._parsed(_TERMS, content)

    def join(self, hello: bytes) -> None:
        """Start a session."""
        headers = self._send("POST", "join", hello)[0]
        self._client.headers[protocol.SESSION] = headers.get(protocol.SESSION, "")

    def task(self) -> tuple[Order, bytes]:
        """Wait for the next task."""
        while True:
            headers, content = self._send("GET", "task", most=limits.TASK_BYTES)
            if protocol.ORDER in headers:
                return self._parsed(_ORDER, headers[protocol.ORDER]), content

    def answer(
        self, order: Order, content: bytes, seconds: float, patience: float = math.inf
    ) -> None:
        """Send an answer. The server counts it once, however often it has to be sent."""
        headers = {protocol.TICKET: order.ticket, protocol.SECONDS: f"{seconds:.4f}"}
        self._send("POST", "answer", content, headers, patience)

    def leave(self, reason: str) -> None:
        """Say why the device gives up, if the server can be told."""
        with suppress(httpx.TransportError):
            self._client.post("leave", content=reason.encode(), timeout=2)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Give signs of life from another thread, so that long training is not taken for death."""
        closed = threading.Event()

        def beat() -> None:
            while not closed.wait(protocol.HEARTBEAT / 2):
                quiet = time.monotonic() - self._spoke > 1.1 * protocol.HEARTBEAT
                if quiet and protocol.SESSION in self._client.headers:
                    self._spoke = time.monotonic()
                    with suppress(httpx.TransportError, RuntimeError):  # closed meanwhile
                        self._client.post("heartbeat")

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            closed.set()
            self._client.close()

    def _send(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        headers: dict[str, str] | None = None,
        patience: float = math.inf,
        most: int = 1 << 16,
    ) -> tuple[httpx.Headers, bytes]:
        pause, lost, until = 0.1, False, time.monotonic() + patience
        while True:
            self._spoke = time.monotonic()
            try:
                with self._client.stream(method, path, content=content, headers=headers) as reply:
                    body = _read(reply, most)
                if reply.status_code < 500 and reply.status_code not in (408, 429):
                    break
                why = f"status {reply.status_code}"  # a proxy's, while the server is away
            except httpx.TransportError as error:
                self._check_certificate(error)
                why = str(error) or type(error).__name__
            if time.monotonic() >= until:
                raise CoveyError(f"Cannot reach the server at {self._url}: {why}.")
            if not lost:
                log.warning("Cannot reach the server at %s (%s). Trying again.", self._url, why)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
            pause, lost = min(2 * pause, _LONGEST_PAUSE), True
        if lost:
            log.warning("Reached the server.")
        if reply.status_code == 413 and protocol.TICKET in reply.headers:
            log.warning("The server rejected an answer as too long.")
        else:
            _check_status(reply.status_code, body, self._url)
        return reply.headers, body

    def _check_certificate(self, error: BaseException) -> None:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            trusted = f"signed by {self._authority}" if self._authority else "in the invitation"
            raise CoveyError(
                f"The certificate at {self._url} is not the one {trusted}, so nothing was sent: "
                f"{cause.verify_message}. If your site's proxy opens connections, name its CA with "
                "--ca; if the server has a new certificate, ask for a new invitation."
            ) from None

    def _parsed(self, kind: TypeAdapter[Any], content: bytes | str) -> Any:
        try:
            return kind.validate_json(content)
        except ValueError:
            raise CoveyError(f"What answers at {self._url} is not a Covey server.") from None


def _read(reply: httpx.Response, most: int) -> bytes:
    parts, length = [], 0
    for part in reply.iter_raw():
        if (length := length + len(part)) > most:
            raise CoveyError(f"The server's message is over the limit of {most:,} bytes.")
        parts.append(part)
    return b"".join(parts)


def _check_status(status: int, body: bytes, url: str) -> None:
    if status == protocol.FORGOTTEN:
        raise Forgotten
    if status == 413:
        raise CoveyError(
            "A proxy refuses the updates as too long. Raise its limit, or use [compression]."
        )
    if status in (401, protocol.REFUSED):
        with suppress(ValueError):
            detail = TypeAdapter(dict[str, str]).validate_json(body).get("detail", "")
            raise CoveyError(f"The server refused this device. {detail}")
    if status >= 300:
        raise CoveyError(
            f"{url} answers {status}. Is it the address of this release's covey serve?"
        )
