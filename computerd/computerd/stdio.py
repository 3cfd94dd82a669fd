"""Takes the host's connections on standard input and output, as `computer_protocol.stdio` says."""

import contextlib
import fcntl
import os
from collections.abc import Awaitable, Callable

import trio

from computer_protocol import limits
from computer_protocol.stdio import GREETING, HEADER, segment


async def serve_stdio(
    answer: Callable[[trio.abc.Stream], Awaitable[None]], on_host_gone: Callable[[], None]
) -> None:
    source, sink = _open(0), _Sink(_open(1))
    current: _Connection | None = None
    async with trio.open_nursery() as nursery:
        with contextlib.suppress(EOFError, trio.BrokenResourceError):
            await sink.write(GREETING)
            while True:
                header = b""
                while len(header) < HEADER.size:
                    header += await _read(source, HEADER.size - len(header))
                number, size = HEADER.unpack(header)
                if current is None or number > current.number:
                    if current:
                        current.end_input()
                    nursery.start_soon(answer, current := _Connection(number, sink))
                if number == current.number and not size:
                    current.end_input()
                while size:
                    data = await _read(source, min(size, limits.DEFAULT_FRAME_SIZE))
                    size -= len(data)
                    if number == current.number:
                        await current.feed(data)
        if current:
            current.end_input()
        on_host_gone()


def _open(fd: int) -> trio.lowlevel.FdStream:
    """Take a descriptor for the link alone, so that nothing that is printed can get into it."""
    own = os.dup(fd)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), fd)
    with contextlib.suppress(OSError):  # While the mount is busy, the pipe is seldom served.
        fcntl.fcntl(own, fcntl.F_SETPIPE_SZ, limits.MIB)
    return trio.lowlevel.FdStream(own)


async def _read(source: trio.lowlevel.FdStream, most: int) -> bytes:
    if not (data := await source.receive_some(most)):
        raise EOFError
    return data


class _Sink:
    def __init__(self, stream: trio.lowlevel.FdStream) -> None:
        self._stream = stream
        self._writing = trio.Lock()

    async def write(self, data: bytes) -> None:
        async with self._writing:
            # Half a segment would spoil every later connection. The host drops what it has no use
            # for, so this ends unless the host has itself stopped.
            with trio.CancelScope(shield=True):
                await self._stream.send_all(data)


class _Connection(trio.abc.Stream):
    def __init__(self, number: int, sink: _Sink) -> None:
        self.number = number
        self._sink = sink
        self._feed, self._input = trio.open_memory_channel[bytes](2)
        self._unread = b""
        self._closed = False

    async def feed(self, data: bytes) -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self._feed.send(data)

    def end_input(self) -> None:
        self._feed.close()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        with contextlib.suppress(trio.EndOfChannel):
            self._unread = self._unread or await self._input.receive()
        data = self._unread[:max_bytes]
        self._unread = self._unread[len(data) :]
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._closed:
            raise trio.ClosedResourceError
        if data:
            await self._sink.write(segment(self.number, data))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        was_closed, self._closed = self._closed, True
        self._input.close()
        if not was_closed:
            with trio.CancelScope(shield=True), contextlib.suppress(trio.BrokenResourceError):
                await self._sink.write(segment(self.number))
