"""Dials a daemon's /api."""

import asyncio
import contextlib
import logging
import socket
from typing import Any

from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.frames import CloseCode

from computer_protocol import limits
from computer_protocol.errors import ProtocolError
from computer_protocol.handshake import authorization

from .._common.errors import BackendError, LinkDownError
from .pings import PingGuard

# A link has pings of its own, and chunks are compressed already.
SETTINGS: dict[str, Any] = {
    "compression": None,
    "max_size": limits.MAX_FRAME,
    "max_queue": 2,
    "ping_interval": None,
    "write_limit": limits.MIB,
    "logger": logging.getLogger("computer_host.websocket"),
}
_CLOSE_WAIT = 1.0


class WebSocket:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pings = PingGuard(connection)
        sock = connection.transport.get_extra_info("socket")
        if sock and sock.family not in (socket.AF_INET, socket.AF_INET6):  # TCP finds its own size.
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, limits.DEFAULT_FRAME_SIZE)

    async def send(self, frame: bytes) -> None:
        try:
            await self._connection.send(frame)
        except ConnectionClosed as error:
            self._pings.check()
            raise LinkDownError(str(error)) from None

    async def recv(self) -> bytes | str:
        try:
            return await self._connection.recv()
        except ConnectionClosed as error:
            self._pings.check()
            if error.sent and error.sent.code == CloseCode.MESSAGE_TOO_BIG:
                raise ProtocolError(f"a frame is over the limit, {limits.MAX_FRAME}") from None
            raise LinkDownError(str(error)) from None

    async def close(self) -> None:
        try:
            async with asyncio.timeout(_CLOSE_WAIT):
                await self._connection.close()
        except TimeoutError:
            pass
        finally:
            self._connection.transport.abort()


async def dial(url: str, secret: str, **options: Any) -> WebSocket:
    """`options` go to websockets' `connect`: `sock`, `ssl`, or `unix` with a `path`."""
    try:
        headers = authorization(secret)
        settings: dict[str, Any] = SETTINGS | {"proxy": None, "open_timeout": 30} | options
        return WebSocket(await connect(url, additional_headers=headers, **settings))
    except InvalidURI as error:
        raise BackendError(str(error)) from None
    except InvalidStatus as error:
        status = error.response.status_code
        if status in (401, 403):
            raise BackendError(f"the daemon at {url} refused the secret") from None
        if status < 500:
            raise BackendError(f"{url} answered HTTP {status}: is it a computerd's /api?") from None
        raise LinkDownError(str(error)) from None
    except WebSocketException as error:
        raise LinkDownError(str(error)) from None
