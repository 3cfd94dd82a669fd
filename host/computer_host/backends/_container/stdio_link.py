"""Reaches the daemon through the engine's client, on its standard input and output.

That needs no socket, path or kernel in common with the container. `computer_protocol.stdio` has
the format. The container is not trusted, so nothing here holds more than a block of what it sends.
"""

import asyncio
import contextlib
import socket

from computer_protocol import limits
from computer_protocol.stdio import GREETING, HEADER, segment

from ..._common.errors import LinkDownError
from ..._common.tasks import Tasks
from ..._sync.link import Transport
from ..._sync.websocket import dial

BLOCK = limits.DEFAULT_FRAME_SIZE


class StdioLink:
    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._greeted = asyncio.Event()
        self._number = 0
        self._current: asyncio.StreamWriter | None = None
        self._tasks = Tasks()

    def attach(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        self._sink = sink
        self._receiving = self._tasks.spawn(self._receive(source))

    async def connect(self) -> Transport:
        """websockets wants a socket, so each connection is relayed to one end of a private pair."""
        await self._greeted.wait()
        if self._current:
            self._current.transport.abort()
        ours, theirs = socket.socketpair()
        try:
            reader, writer = await asyncio.open_connection(sock=theirs, limit=BLOCK)
            self._number, self._current = self._number + 1, writer
            self._tasks.spawn(self._send(self._number, reader, writer))
            if self._receiving.done():
                raise LinkDownError("the container's standard output has ended")
            return await dial("ws://container/api", self._secret, sock=ours)
        except BaseException:
            ours.close()
            raise

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _send(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            with contextlib.suppress(OSError):
                while data := await reader.read(BLOCK):
                    self._sink.write(segment(number, data))
                    await self._sink.drain()
            if not self._sink.is_closing():
                self._sink.write(segment(number))
        finally:
            # If the daemon has stopped reading, its last words may still be on their way.
            if not self._sink.is_closing() or self._receiving.done():
                writer.close()

    async def _receive(self, source: asyncio.StreamReader) -> None:
        try:
            with contextlib.suppress(asyncio.IncompleteReadError):
                await _skip_to_greeting(source)
                self._greeted.set()
                while True:
                    number, size = HEADER.unpack(await source.readexactly(HEADER.size))
                    if not size and (writer := self._writer(number)):
                        writer.close()
                    while size:
                        data = await source.readexactly(min(size, BLOCK))
                        size -= len(data)
                        if writer := self._writer(number):
                            writer.write(data)
                            with contextlib.suppress(OSError):
                                await writer.drain()
        finally:
            if self._current:
                self._current.close()

    def _writer(self, number: int) -> asyncio.StreamWriter | None:
        is_open = number == self._number and self._current and not self._current.is_closing()
        return self._current if is_open else None


async def _skip_to_greeting(source: asyncio.StreamReader) -> None:
    """An engine, or a script in its place, may print something first."""
    while True:
        try:
            await source.readuntil(GREETING)
            return
        except asyncio.LimitOverrunError as error:
            await source.readexactly(error.consumed)
