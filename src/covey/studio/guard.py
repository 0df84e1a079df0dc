"""Who may reach the studio: this user's own browser, at the secret address."""

import secrets
from typing import Any

from tornado.httputil import HTTPHeaders, HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, ErrorHandler, OutputTransform

HOSTS = ("127.0.0.1", "localhost")

_HEADERS = {
    # Bokeh and Panel need inline and evaluated scripts. Nothing may come from another host.
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
        "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard(Router):
    """Stands before every route, the WebSocket and the static files included.

    The secret is the start of the path and not a cookie, which a browser would also send to any
    other user's server on this machine.
    """

    def __init__(self, application: Application, port: int, secret: str) -> None:
        application.add_transform(_Headers)
        self._application, self._secret = application, secret.encode()
        self._hosts = {f"{host}:{port}" for host in HOSTS}

    def find_handler(self, request: HTTPServerRequest, **_: Any) -> HTTPMessageDelegate | None:
        """The application's own handler, or a refusal."""
        host = request.headers.get("Host")
        given = request.path.removeprefix("/").partition("/")[0].encode(errors="replace")
        if (
            host in self._hosts  # a name that an attacker points at this machine is not
            and request.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest(given, self._secret)
        ):
            return self._application.find_handler(request)
        return self._application.get_handler_delegate(request, _Refusal, {"status_code": 403})


class _Refusal(ErrorHandler):
    def write_error(self, status_code: int, **_: Any) -> None:
        self.finish("Open the whole address that covey studio printed. It is new at each start.")


class _Headers(OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers.update(_HEADERS)
        return status_code, headers, chunk
