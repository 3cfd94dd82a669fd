"""Where a daemon that dials home arrives: an ASGI app, or a server of its own."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any, TypeAlias

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.http11 import Request, Response

from computer_protocol.handshake import is_authorized

from .._common.errors import LinkDownError
from .link import Transport
from .websocket import SETTINGS, WebSocket

Event: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Event]]
Send: TypeAlias = Callable[[Event], Awaitable[None]]


class Endpoint:
    """Takes the connections of the daemon that has `secret`. The newest waits to be claimed."""

    def __init__(self, secret: str) -> None:
        self.refused = 0
        self._secret = secret
        self._waiting: Transport | None = None
        self._claims: list[asyncio.Future[None]] = []

    async def claim(self) -> Transport:
        while self._waiting is None:
            self._claims.append(arrival := asyncio.get_running_loop().create_future())
            try:
                await arrival
            finally:
                self._claims.remove(arrival)
        transport, self._waiting = self._waiting, None
        return transport

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": HTTPStatus.UPGRADE_REQUIRED.value})
            await send({"type": "http.response.body", "body": b"expected a WebSocket\n"})
        elif scope["type"] == "websocket":
            await receive()  # The request to connect.
            headers = [v.decode("latin-1") for k, v in scope["headers"] if k == b"authorization"]
            if not self._admits(headers):
                await send({"type": "websocket.close"})
                return
            await send({"type": "websocket.accept"})
            socket = _AsgiSocket(send)
            await self._offer(socket, socket.run(receive))

    async def serve(self, path: str, **options: Any) -> Server:
        """`options` go to websockets' `serve`: `host` and `port`, or `sock`; and `ssl`."""

        def route(connection: ServerConnection, request: Request) -> Response | None:
            if request.path.partition("?")[0] != path:
                return connection.respond(HTTPStatus.NOT_FOUND, "not found\n")
            if not self._admits(request.headers.get_all("Authorization")):
                return connection.respond(HTTPStatus.UNAUTHORIZED, "wrong or missing secret\n")
            return None

        async def handle(connection: ServerConnection) -> None:
            await self._offer(WebSocket(connection), connection.wait_closed())

        settings: dict[str, Any] = SETTINGS | {"server_header": None, "close_timeout": 1} | options
        return await serve(handle, process_request=route, **settings)

    def _admits(self, authorization: list[str]) -> bool:
        admitted = is_authorized(authorization, self._secret)
        if authorization:  # What offers no secret is not a daemon.
            self.refused = 0 if admitted else self.refused + 1
        return admitted

    async def _offer(self, transport: Transport, closed: Awaitable[None]) -> None:
        stale, self._waiting = self._waiting, transport
        for arrival in self._claims:
            if not arrival.done():
                arrival.set_result(None)
        try:
            await asyncio.gather(closed, *([stale.close()] if stale else []))
        finally:
            if self._waiting is transport:
                self._waiting = None


class _AsgiSocket:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._frames: asyncio.Queue[bytes | str | None] = asyncio.Queue(2)
        self._closed = asyncio.Event()

    async def run(self, receive: Receive) -> None:
        """Return when either side has closed."""
        reading = asyncio.create_task(self._read(receive))
        try:
            await self._closed.wait()
            with contextlib.suppress(OSError, RuntimeError):
                await self._send({"type": "websocket.close"})
        finally:
            reading.cancel()
            self._end()

    async def send(self, frame: bytes) -> None:
        if self._closed.is_set():
            raise LinkDownError("the connection closed")
        try:
            await self._send({"type": "websocket.send", "bytes": frame})
        except RuntimeError as error:  # Some servers' way to say that it has closed.
            raise LinkDownError(str(error)) from None

    async def recv(self) -> bytes | str:
        is_over = self._closed.is_set() and self._frames.empty()
        if is_over or (frame := await self._frames.get()) is None:
            raise LinkDownError("the connection closed")
        return frame

    async def close(self) -> None:
        self._end()

    async def _read(self, receive: Receive) -> None:
        try:
            while (event := await receive())["type"] == "websocket.receive":
                await self._frames.put(event.get("bytes") or event.get("text") or b"")
        finally:
            self._end()

    def _end(self) -> None:
        self._closed.set()
        if self._frames.empty():
            self._frames.put_nowait(None)
