"""The proxy's two ends as streams of bytes, with TLS and HTTP on top."""

import asyncio
import contextlib
import ssl
from typing import Any, Protocol

import h11

BLOCK = 256 << 10
LARGEST_HEAD = 64 << 10

_FLUSH_WAIT = 30.0


class Pipe(Protocol):
    async def read(self) -> bytes:
        """Empty at the end."""

    async def write(self, data: bytes) -> None: ...


class Socket:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.early = b""  # What came along with a proxy's answer.

    async def read(self) -> bytes:
        early, self.early = self.early, b""
        return early or await self.reader.read(BLOCK)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def flush(self) -> None:
        """Wait for the kernel to take all that was written."""
        self.writer.transport.set_write_buffer_limits(0)
        await asyncio.wait_for(self.writer.drain(), _FLUSH_WAIT)

    def close(self) -> None:
        self.writer.transport.abort()


class TlsServer:
    """TLS over a client's pipe. `early` is what has been read from that already."""

    def __init__(self, pipe: Pipe, context: ssl.SSLContext, early: bytes) -> None:
        self._pipe = pipe
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._incoming.write(early)

    async def read(self) -> bytes:
        while True:
            try:
                return self._tls.read(BLOCK)  # The first also shakes hands.
            except ssl.SSLWantReadError:
                await self._flush()
            if not (data := await self._pipe.read()):
                return b""
            self._incoming.write(data)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the client's own farewell.
            self._tls.unwrap()
        await self._flush()

    async def _flush(self) -> None:
        if data := self._outgoing.read():
            await self._pipe.write(data)


class Http:
    """One side of an HTTP/1.1 connection. `role` is h11's CLIENT or SERVER."""

    def __init__(self, pipe: Pipe, role: Any) -> None:
        self.pipe = pipe
        self.state = h11.Connection(role, max_incomplete_event_size=LARGEST_HEAD)

    async def receive(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.pipe.read())
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.state.send(event) or b"" for event in events):
            await self.pipe.write(data)

    def start_next(self) -> bool:
        """Whether the connection can carry another request."""
        if reusable := self.state.our_state is self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
        return reusable
