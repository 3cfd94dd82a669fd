"""Serves WebSockets on trio, around the websockets library's protocol, which does no I/O.

The library's own trio server came with version 17, and agent frameworks hold many users to 15.
"""

import contextlib
import logging
import math
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Event, State
from websockets.server import ServerProtocol

from computer_protocol import limits

log = logging.getLogger("computerd")

PING_EVERY, PING_WAIT, CLOSE_WAIT = 30.0, 60.0, 2.0
_OPEN_WAIT = 10.0
_BROKEN = trio.BrokenResourceError, trio.ClosedResourceError


class Socket(Protocol):
    """Both calls raise ConnectionClosed once the connection has ended."""

    async def send(self, message: bytes, /) -> None: ...
    async def recv(self) -> bytes | str: ...


def widen(stream: trio.abc.Stream) -> None:
    """Let a whole frame be sent at once: while the mount is busy, the socket is seldom served."""
    if isinstance(stream, trio.SocketStream) and stream.socket.family == trio.socket.AF_UNIX:
        stream.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_SNDBUF, limits.DEFAULT_FRAME_SIZE)


async def serve(
    stream: trio.abc.Stream,
    route: Callable[[ServerProtocol, Request], Response],
    handle: Callable[[Socket], Awaitable[None]],
    tls: ssl.SSLContext | None,
    keep_alive: bool,
) -> None:
    """Answer one HTTP request. If `route` accepts it as a WebSocket, `handle` then serves that."""
    widen(stream)
    if tls:
        stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
    socket = _ServerSocket(stream, PING_EVERY + PING_WAIT if keep_alive else math.inf)
    try:
        if await socket.open(route):
            async with trio.open_nursery() as nursery:
                if keep_alive:
                    nursery.start_soon(socket.ping_forever)
                await handle(socket)
                nursery.cancel_scope.cancel()
            await socket.close()
    except Exception:
        log.exception("a connection failed")
    finally:
        await trio.aclose_forcefully(stream)


class _ServerSocket:
    def __init__(self, stream: trio.abc.Stream, patience: float) -> None:
        self._stream = stream
        self._protocol = ServerProtocol(max_size=limits.MAX_FRAME)
        self._events: deque[Event] = deque()
        self._sending = trio.Lock()
        self._patience = patience  # How long the host may be silent.

    async def open(self, route: Callable[[ServerProtocol, Request], Response]) -> bool:
        with trio.move_on_after(_OPEN_WAIT), contextlib.suppress(ConnectionClosed):
            request = await self._next_event()
            assert isinstance(request, Request)
            self._protocol.send_response(route(self._protocol, request))
            await self._flush()
        return self._protocol.state is State.OPEN

    async def send(self, message: bytes) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionClosed(None, None)
        self._protocol.send_binary(message)
        await self._flush()

    async def recv(self) -> bytes | str:
        fragments: list[Frame] = []
        while not (fragments and fragments[-1].fin):
            frame = await self._next_event()
            if isinstance(frame, Frame) and frame.opcode <= Opcode.BINARY:  # Not a control frame.
                fragments.append(frame)
        data = b"".join(frame.data for frame in fragments)
        return data.decode(errors="replace") if fragments[0].opcode is Opcode.TEXT else data

    async def ping_forever(self) -> None:
        with contextlib.suppress(ConnectionClosed):
            while True:
                await trio.sleep(PING_EVERY)
                if self._protocol.state is State.OPEN:
                    self._protocol.send_ping(b"")
                    await self._flush()

    async def close(self) -> None:
        """Read on until the host closes too: closing with data unread may lose our last words."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        with trio.move_on_after(CLOSE_WAIT), contextlib.suppress(ConnectionClosed):
            await self._flush()
            while not self._protocol.close_rcvd:
                await self._read()
                self._events.clear()

    async def _next_event(self) -> Event:
        while not self._events:
            if self._protocol.close_expected():
                raise ConnectionClosed(None, None)
            await self._read()
        return self._events.popleft()

    async def _read(self) -> None:
        data: bytes | bytearray = b""
        with trio.move_on_after(self._patience), contextlib.suppress(*_BROKEN):
            data = await self._stream.receive_some(limits.DEFAULT_FRAME_SIZE)
        if not data:
            raise ConnectionClosed(None, None)
        self._protocol.receive_data(data)
        self._events += self._protocol.events_received()
        if not self._sending.locked():  # Otherwise its holder sends our pongs, while we read on.
            await self._flush()

    async def _flush(self) -> None:
        if self._sending.locked():
            await self._sending.acquire()
        else:
            self._sending.acquire_nowait()  # This saves a trip through the scheduler.
        try:
            while data := b"".join(self._protocol.data_to_send()):
                await self._stream.send_all(data)
        except _BROKEN:
            raise ConnectionClosed(None, None) from None
        except trio.Cancelled:  # Half a frame may have gone, so nothing can follow it.
            await trio.aclose_forcefully(self._stream)
            raise
        finally:
            self._sending.release()
