"""A command's output, as it is kept for its result and for those who follow it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from .._common.results import Output, OutputHandler, Stream

DEFAULT_MAX_OUTPUT = 16 << 20
_MOST_EVENTS = 65_536


class _Capture:
    """One stream's bytes. Past the limit, its first half and its last half."""

    def __init__(self, limit: int) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._head_limit = (limit + 1) // 2
        self._tail_limit = limit // 2
        self.truncated = False

    def add(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_limit) > 0:
            del self._tail[:excess]
            self.truncated = True

    def value(self) -> bytes:
        return b"".join((self._head, self._tail))


class OutputLog:
    """A command's output, in bounded memory. A reader that falls behind holds nobody up."""

    def __init__(self, limit: int, handler: OutputHandler | None = None) -> None:
        self._limit = limit
        self._handler = handler
        self._captures: dict[Stream, _Capture] = {
            "stdout": _Capture(limit),
            "stderr": _Capture(limit),
        }
        self._events: deque[tuple[int, Stream, bytes]] = deque()
        self._discarded = 0
        self._size = 0
        self._gap = 0
        self._has_gaps = False
        self._closed = False
        self._changed = asyncio.Event()

    @property
    def truncated(self) -> bool:
        return self._has_gaps or any(each.truncated for each in self._captures.values())

    def captured(self, stream: Stream) -> bytes:
        return self._captures[stream].value()

    async def add(self, stream: Stream, data: bytes) -> None:
        """Log some output, and wait for the caller's handler, if it has one, to take it."""
        self._captures[stream].add(data)
        self._events.append((self._size, stream, data))
        self._size += len(data)
        while len(self._events) > 1 and (
            self._size - self._events[0][0] > self._limit or len(self._events) > _MOST_EVENTS
        ):
            self._events.popleft()
            self._discarded += 1
        self._wake()
        dropped, self._gap = self._gap, 0
        if self._handler and (taking := self._handler(Output(stream, data, dropped))):
            await taking

    def skip(self, size: int) -> None:
        """Note output that never arrived."""
        self._size += size
        self._gap += size
        self._has_gaps = True

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def follow(self) -> AsyncIterator[Output]:
        index = offset = 0
        while True:
            index = max(index, self._discarded)
            if index - self._discarded < len(self._events):
                start, stream, data = self._events[index - self._discarded]
                yield Output(stream, data, start - offset)
                index, offset = index + 1, start + len(data)
            elif self._closed:
                return
            else:
                await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
