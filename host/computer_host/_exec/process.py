"""A running command, as its caller and its backend each see it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeAlias

from .._common.linux_numbers import signal_number
from .._common.options import typed
from .._common.results import ExecResult, Output, Stream

OutputHandler: TypeAlias = Callable[[Output], Awaitable[None] | None]

SIGKILL = 9  # The container is Linux, whatever the host is.
DEFAULT_MAX_OUTPUT = 16 << 20
_MOST_EVENTS = 65_536
_TYPED = "(typed in a terminal)"  # Never the keys themselves, which may be a password.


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


class Control(Protocol):
    """What a backend can do to a command that it runs."""

    async def write(self, data: bytes, last: bool) -> None: ...
    async def signal(self, number: int) -> None: ...
    async def resize(self, rows: int, columns: int) -> None: ...
    async def begin_step(self, summary: str) -> None: ...


class Process:
    """A command that was started with `ws.spawn`, or picked up with `ws.attach`."""

    def __init__(
        self,
        exec_id: str,
        output: OutputLog,
        control: Control,
        result: "asyncio.Task[ExecResult]",
        is_terminal: bool = False,
    ) -> None:
        self.id = exec_id
        self._is_terminal = is_terminal
        self._output = output
        self._control = control
        self._result = result
        result.add_done_callback(self._finish)

    @property
    def running(self) -> bool:
        return not self._result.done()

    def events(self) -> AsyncIterator[Output]:
        """The output so far, then the rest as it comes. Each call is a reader of its own."""
        return self._output.follow()

    async def write(self, data: bytes | str, *, step: str | None = None) -> None:
        """Send input. Waits while the command is not reading, and drops it once it has ended.

        With `step`, what the command changes from now on is a new step of the log, of that name.
        An empty name makes that a background step. On a terminal, each line starts one.
        """
        data = data.encode() if isinstance(data, str) else bytes(data)
        if step is None and self._is_terminal and (b"\r" in data or b"\n" in data):
            step = _TYPED
        if step is not None:
            await self._control.begin_step(typed(step, "step", str, "a string"))
        await self._control.write(data, False)

    async def close_stdin(self) -> None:
        await self._control.write(b"", True)

    async def resize(self, rows: int, columns: int) -> None:
        check_terminal_size(rows, columns)
        await self._control.resize(rows, columns)

    async def kill(self, signal: int = SIGKILL) -> None:
        """Signal the command and the processes that it started."""
        if not 1 <= signal <= 64:
            raise ValueError(f"{signal} is not a signal number")
        if self.running:
            await self._control.signal(signal_number(signal))

    async def wait(self) -> ExecResult:
        """The result, once the command has ended and what it wrote is stored."""
        return await asyncio.shield(self._result)

    def _finish(self, result: "asyncio.Task[ExecResult]") -> None:
        self._output.close()
        if not result.cancelled():
            result.exception()  # Nobody has to wait for a process.


def check_terminal_size(rows: int, columns: int) -> None:
    if not (1 <= rows <= 65_535 and 1 <= columns <= 65_535):
        raise ValueError(f"a terminal cannot have {rows} rows and {columns} columns")
