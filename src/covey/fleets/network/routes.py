"""The server's HTTPS interface. Nothing is read from a request before its secret is known."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect

from covey import limits
from covey.errors import CoveyError
from covey.federation.orders import Order
from covey.fleets.network import protocol
from covey.fleets.network.desk import Desk
from covey.fleets.network.protocol import Hello, Terms
from covey.fleets.network.seats import Seat

_ORDER, _HELLO, _TERMS = TypeAdapter(Order), TypeAdapter(Hello), TypeAdapter(Terms)


def application(desk: Desk) -> FastAPI:
    """The routes, over one desk."""
    app, root = FastAPI(openapi_url=None), f"/{protocol.VERSION}"

    def invited(request: Request) -> Seat:
        seat = desk.identify(request.headers.get("authorization", "").removeprefix("Bearer "))
        if not seat:
            raise HTTPException(401, "The invitation is not valid, or has been revoked.")
        return seat

    def joined(request: Request) -> Seat:
        if not desk.hear(seat := invited(request), request.headers.get(protocol.SESSION, "")):
            raise HTTPException(protocol.FORGOTTEN, "Join first.")
        return seat

    @app.exception_handler(CoveyError)
    async def refuse(_: Request, error: CoveyError) -> Response:
        return JSONResponse({"detail": str(error)}, protocol.REFUSED)

    @app.exception_handler(ClientDisconnect)
    async def cut(*_: object) -> Response:
        return Response(status_code=400)

    @app.get(f"{root}/terms")
    async def terms(request: Request) -> Response:
        invited(request)
        return Response(_TERMS.dump_json(desk.terms))

    @app.post(f"{root}/join")
    async def join(request: Request) -> Response:
        seat = invited(request)
        try:
            hello = _HELLO.validate_json(await _body(request, limits.HELLO_BYTES) or b"")
        except ValueError:
            raise CoveyError("Its description of its data is malformed, or too long.") from None
        return Response(headers={protocol.SESSION: desk.join(seat, hello)})

    @app.get(f"{root}/task")
    async def task(request: Request) -> Response:
        seat, woken, loop = joined(request), asyncio.Event(), asyncio.get_running_loop()
        seat.wake = lambda: loop.call_soon_threadsafe(woken.set)
        if not (found := desk.next(seat)):
            with suppress(TimeoutError):
                async with asyncio.timeout(protocol.HEARTBEAT):
                    await woken.wait()
            if await request.is_disconnected() or not (found := desk.next(joined(request))):
                return Response(status_code=204)
        return Response(found[1], headers={protocol.ORDER: _ORDER.dump_json(found[0]).decode()})

    @app.post(f"{root}/answer")
    async def answer(request: Request) -> Response:
        joined(request)
        content, headers = await _body(request, desk.most), request.headers
        try:
            seconds = float(headers.get(protocol.SECONDS, 0))
        except ValueError:
            seconds = 0.0
        desk.take(joined(request), headers.get(protocol.TICKET, ""), content, seconds)
        return Response(status_code=413 if content is None else 204, headers={protocol.TICKET: ""})

    @app.post(f"{root}/heartbeat")
    async def heartbeat(request: Request) -> Response:
        joined(request)
        return Response(status_code=204)

    @app.post(f"{root}/leave")
    async def leave(request: Request) -> Response:
        desk.leave(joined(request), (await _body(request, 1000) or b"").decode(errors="replace"))
        return Response(status_code=204)

    return app


async def _body(request: Request, most: int) -> bytes | None:
    """The body, unless it is longer than `most`, in which case it is not read on."""
    if int(request.headers.get("content-length", 0)) > most:
        return None
    parts, length = [], 0
    async for part in request.stream():
        if (length := length + len(part)) > most:
            return None
        parts.append(part)
    return b"".join(parts)


def _bind(address: str) -> socket.socket:
    """Listen at `HOST:PORT`."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise CoveyError(f"--listen is {address!r}. Write it as HOST:PORT, such as 0.0.0.0:8443.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except OSError as error:
        raise CoveyError(f"Cannot listen at {address}: {error.strerror}.") from None
    # Connections inherit this. Without it, a small reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def listening(desk: Desk, address: str, certificate: Path) -> Iterator[None]:
    """Answer devices on another thread."""
    config = uvicorn.Config(
        application(desk),
        ssl_certfile=certificate,
        log_config=None,
        log_level="critical",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=600,
        timeout_graceful_shutdown=1,
    )
    config.load()
    server, listener = uvicorn.Server(config), _bind(address)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    logging.getLogger("covey").warning("Listening at %s.", address)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(3)
        listener.close()
