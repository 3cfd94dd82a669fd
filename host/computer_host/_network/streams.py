"""The proxy's two ends as streams of bytes, with TLS and HTTP on top."""

import asyncio
import contextlib
import socket
import ssl
import struct
from collections.abc import Coroutine
from typing import Any, Protocol

import h11

from .._common.tasks import running

BLOCK = 256 << 10
LARGEST_HEAD = 64 << 10


class Pipe(Protocol):
    """One end of a connection. A reset is an OSError."""

    async def read(self) -> bytes:
        """Empty once the peer has finished sending."""

    async def write(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """Send no more. The peer still may."""


class Socket:
    """asyncio's streams would copy each byte, and lose what a server said before a reset."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._loop = asyncio.get_running_loop()
        self._has_read_all = False
        self._write_failure: OSError | None = None

    @property
    def is_quiet(self) -> bool:
        """Whether the peer has sent nothing that is unread, and has not closed."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def read(self) -> bytes:
        if not (data := await self._loop.sock_recv(self._socket, BLOCK)):
            self._has_read_all = True
            # The kernel tells of a reset only once. After that, it looks like the end.
            if isinstance(self._write_failure, ConnectionResetError):
                raise self._write_failure
        return data

    async def write(self, data: bytes) -> None:
        """What a peer that has gone is sent is dropped, until all that it sent has been read."""
        try:
            await self._loop.sock_sendall(self._socket, data)
        except OSError as error:
            self._write_failure = self._write_failure or error
            if self._has_read_all:
                raise

    async def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self, *, reset: bool = False) -> None:
        with self._socket, contextlib.suppress(OSError):
            if reset:
                self._socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )


class Resumed:
    """A pipe, with what has been read from it too early put back."""

    def __init__(self, pipe: Pipe, early: bytes) -> None:
        self._pipe, self._early = pipe, early

    async def read(self) -> bytes:
        early, self._early = self._early, b""
        return early or await self._pipe.read()

    async def write(self, data: bytes) -> None:
        await self._pipe.write(data)

    async def finish(self) -> None:
        await self._pipe.finish()


class Tls:
    """TLS over a pipe: as a client of `host`, or with none, as a server."""

    def __init__(self, pipe: Pipe, context: ssl.SSLContext, host: str | None = None) -> None:
        self._pipe = pipe
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not host, host)
        self._sending = asyncio.Lock()

    async def shake_hands(self) -> "Tls":
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                await self._flush()
                return self
            if not await self._fill():
                raise ConnectionResetError("it closed the connection")

    async def read(self) -> bytes:
        pieces: list[bytes] = []
        while True:
            try:
                with contextlib.suppress(ssl.SSLZeroReturnError):
                    while piece := self._tls.read(BLOCK):  # It gives one record at a time.
                        pieces.append(piece)
                return b"".join(pieces)
            except ssl.SSLWantReadError:
                if pieces or not await self._fill():
                    return b"".join(pieces)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the peer's own farewell.
            self._tls.unwrap()
        await self._flush()
        await self._pipe.finish()

    async def _fill(self) -> bool:
        await self._flush()
        self._incoming.write(data := await self._pipe.read())
        return bool(data)

    async def _flush(self) -> None:
        if self._outgoing.pending:
            async with self._sending:
                await self._pipe.write(self._outgoing.read())


class Http:
    """One side of an HTTP/1.1 connection. `role` is h11's CLIENT or SERVER."""

    def __init__(self, pipe: Pipe, role: Any) -> None:
        self.pipe = pipe
        self.state = h11.Connection(role, max_incomplete_event_size=LARGEST_HEAD)
        self.has_heard = False  # Anything of this exchange.

    async def receive(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(data := await self.pipe.read())
            self.has_heard |= bool(data)
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.state.send(event) or b"" for event in events):
            await self.pipe.write(data)

    def start_next(self) -> bool:
        """Whether the connection can carry another request."""
        if reusable := self.state.our_state is self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
            self.has_heard = False
        return reusable

    def rest(self) -> Pipe:
        """What follows, once it is no longer HTTP."""
        return Resumed(self.pipe, self.state.trailing_data[0])


async def splice(one: Pipe, other: Pipe) -> None:
    """Until both have finished sending. Raises OSError if either is reset."""
    await _together(_copy(one, other), _copy(other, one), until=asyncio.FIRST_EXCEPTION)


async def first_to_end(*jobs: Coroutine[Any, Any, None]) -> None:
    await _together(*jobs, until=asyncio.FIRST_COMPLETED)


async def _copy(source: Pipe, target: Pipe) -> None:
    while data := await source.read():
        await target.write(data)
    await target.finish()


async def _together(*jobs: Coroutine[Any, Any, None], until: str) -> None:
    async with running(*jobs) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=until)
    await asyncio.gather(*done)
