"""Serve the page on loopback."""

import asyncio
import logging
import secrets
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import panel as pn
from bokeh.io import curdoc
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.settings import settings
from panel.io.application import build_applications
from panel.io.resources import LOCAL_DIST
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets

from covey.errors import CoveyError
from covey.studio.guard import HOSTS, Guard
from covey.studio.transfers import BROWSER_UPLOAD

Page = Callable[[int], pn.viewable.Viewable]


def serve(page: Page, port: int, browser: bool) -> None:
    """Serve until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(page, port, browser))
    print("The studio has closed. Any training goes on, and a new studio will show it.")


async def _serve(page: Page, port: int, browser: bool) -> None:
    try:
        sockets = bind_sockets(port, HOSTS[0])
    except OSError as error:
        raise CoveyError(f"Cannot listen on port {port}: {error.strerror}. Try another.") from None
    port, secret = sockets[0].getsockname()[1], secrets.token_hex(24)
    settings.resources = "server"  # the user's own Bokeh settings may ask for a CDN
    pn.config.raw_css.append("html { background: #f4f6f8; }")
    logging.getLogger("tornado.access").disabled = True  # its lines hold the secret

    def visit() -> pn.viewable.Viewable:
        curdoc().template_variables["app_favicon"] = "data:,"  # Panel's own is not under the secret
        # Panel sets this with the HTML, so a session renewed for a slow browser would lack it.
        curdoc().template_variables["dist_url"] = LOCAL_DIST
        return page(BROWSER_UPLOAD)

    application = BokehTornado(
        build_applications(visit, title="Covey studio", location=False),
        prefix=secret,
        extra_websocket_origins=[f"{host}:{port}" for host in HOSTS],
        websocket_max_message_size_bytes=BROWSER_UPLOAD * 3 // 2,
    )
    http = HTTPServer(Guard(application, port, secret), max_body_size=1 << 16)
    http.add_sockets(sockets)
    BaseServer(IOLoop.current(), application, http).start()
    address = f"http://{HOSTS[0]}:{port}/{secret}/"
    print(f"The studio is at {address}\nKeep this address to yourself. Ctrl-C closes.", flush=True)
    with TemporaryDirectory() as folder:
        if browser:
            # Other users can read a command's arguments, so the browser gets a private file.
            door = Path(folder) / "studio.html"
            door.write_text(f'<meta http-equiv="refresh" content="0;url={address}">')
            Thread(target=webbrowser.open, args=[door.as_uri()], daemon=True).start()
        await asyncio.Event().wait()
