"""A command's input, output and end, as they cross a connection that may be cut and made again.

Theory of operation. Many commands share one connection, so none may block it, and it may be cut
with any message in flight. Offsets deal with both. Each byte of input and of output has one.

- Each side sends only a window's worth beyond the offset that the other has credited. We credit
  output once the caller has taken it, so a slow reader slows its own command and no other.
- Input is kept until it is credited. After a cut, `resume` sends it again, and asks for output from
  the last offset received. The daemon drops the input that it already has.

`hear` is called by the connection's reader, so it never waits: it puts output in an inbox. `drain`
empties that into the log, at the caller's pace. The daemon is not trusted, so the inbox is bounded.

A guest speaks to a keeper with the same messages, and so both of a command's hops use this class.
"""

import asyncio
import contextlib
from collections import deque
from typing import Protocol

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import Revision

from .._common.errors import LinkDownError
from .._common.linux_numbers import SIGKILL, SIGTERM
from .backend import Execution
from .output import OutputLog

# Attaching opens a new window, so it waits while more than this is still to be read.
_MOST_UNREAD = 2 * limits.STREAM_WINDOW
_MOST_PIECES = 262_144
_SMALL_PIECE = 4 * limits.KIB
# A lost kill, stop or size matters and a repeated one does not. Other signals go at most once.
_REPEATABLE = (SIGKILL, "stop", "size")


class Sender(Protocol):
    async def send(self, message: m.Message) -> None:
        """Raises LinkDownError once the connection has gone."""


class Channel(Execution):
    """`start` is None for a command that was started over some earlier connection."""

    def __init__(self, exec_id: str, start: m.Start | None, output: OutputLog) -> None:
        self.id = exec_id
        self.revision_before = Revision(0)
        self.restarted = False  # The daemon before this one died.
        self.failure: m.Failed | None = None
        self.answered = asyncio.Event()
        self.ending = asyncio.Event()
        self.starts_anew = start is not None
        self._start = start
        self._output = output
        self._link: Sender | None = None
        self._inbox: deque[m.Output] = deque()
        self._inbox_moved = asyncio.Event()
        self._output_size = 0  # In all, once it has ended.
        self._inbox_bytes = 0
        # Offsets of output. It is received, then logged, and then credited to the other side.
        self._received = self._logged = self._credited = 0
        self._unconfirmed: deque[m.Input] = deque()
        self._input_sent = self._input_used = 0
        self._input_closed = start is not None and not start.stdin
        self._input_moved = asyncio.Event()
        self._writing = asyncio.Lock()
        self._sending = asyncio.Lock()
        self._attach_due = False
        self._controls: dict[object, m.Signal | m.Resize] = {}
        self._discarding: asyncio.Task[None] | None = None

    @property
    def ended(self) -> bool:
        return self.ending.is_set()

    async def resume(self, link: Sender) -> None:
        """Start or reattach over a new link. The daemon runs an id only once."""
        async with self._sending:  # New input must not overtake what is sent again.
            self._link, self._credited = link, self._received
            self._attach_due = self._inbox_bytes > _MOST_UNREAD
            if self._start and not self.answered.is_set() and not self._discarding:
                await self._send_now(self._start)
            elif not self._attach_due:
                await self._send_now(m.Attach(self.id, self._received))
            for message in list(self._unconfirmed):
                await self._send_now(message)
            for key, control in list(self._controls.items()):
                if await self._send_now(control) and key not in _REPEATABLE:
                    del self._controls[key]

    def abandon(self) -> None:
        """Nobody will wait for it. If it is ours, it is killed, or else never started."""
        if not (self.ended or self._discarding):
            self._discarding = asyncio.create_task(self._discard())

    def hear(self, message: m.Message) -> None:
        match message:
            case m.Started() if not self.answered.is_set():
                self.revision_before = message.revision
                self._input_sent = self._input_used = message.input_offset
                self.answered.set()
            case m.Failed():
                self.failure = None if self.answered.is_set() else message
                self.end()
            case m.Output():
                self._receive(message)
            case m.Credit():
                self._input_used = max(self._input_used, message.offset)
                while self._unconfirmed and self._is_confirmed(self._unconfirmed[0]):
                    self._unconfirmed.popleft()
                self._input_moved.set()

    def end(self, output_size: int = 0) -> None:
        """No more will be heard of it. Unless a subclass has been told how it ended, it is lost."""
        if not self.ended:
            self._output_size = output_size
            for event in self.ending, self._inbox_moved, self.answered, self._input_moved:
                event.set()

    async def drain(self) -> None:
        """Log all the output, to the command's end."""
        while output := await self._next_output():
            try:
                await self._log(output)
            except BaseException:  # The caller's output handler failed, so nobody is reading.
                self._inbox.appendleft(output)
                self.abandon()
                raise
        if self._output_size > self._logged:
            self._output.skip(self._output_size - self._logged)

    async def write(self, data: bytes, last: bool) -> None:
        async with self._writing:
            if self._input_closed:
                if data:
                    raise ValueError("the command's input is closed")
                return
            for start in range(0, len(data), limits.MAX_STREAM_DATA):
                await self._write(data[start : start + limits.MAX_STREAM_DATA], False)
            if last:
                self._input_closed = True
                await self._write(b"", True)

    async def signal(self, number: int) -> None:
        await self._control(number, m.Signal(self.id, number))

    async def stop(self, grace: float) -> None:
        """End it with all that it started, and kill what is left of that after `grace` seconds."""
        await self._control("stop", m.Signal(self.id, SIGTERM, grace))

    async def resize(self, rows: int, columns: int) -> None:
        if self._start and not self._start.terminal:
            raise ValueError("the command has no terminal: start it with pty=True")
        await self._control("size", m.Resize(self.id, m.Terminal(rows, columns)))

    async def _control(self, key: object, message: m.Signal | m.Resize) -> None:
        if key in _REPEATABLE:
            self._controls[key] = message
        async with self._sending:
            if not await self._send_now(message):
                self._controls[key] = message

    async def _write(self, data: bytes, last: bool) -> None:
        while self._input_sent - self._input_used >= limits.STREAM_WINDOW and not self.ended:
            self._input_moved.clear()
            await self._input_moved.wait()
        async with self._sending:
            if not self.ended:
                message = m.Input(self.id, self._input_sent, data, last)
                self._input_sent += len(data)
                self._unconfirmed.append(message)
                await self._send_now(message)

    def _is_confirmed(self, message: m.Input) -> bool:
        return not message.last and message.offset + len(message.data) <= self._input_used

    def _receive(self, message: m.Output) -> None:
        inbox, size = self._inbox, len(message.data)
        self._inbox_bytes += size
        if message.offset < self._received or not size:
            raise ProtocolError("a command's output is empty or out of order")
        if self._inbox_bytes > 4 * limits.STREAM_WINDOW or len(inbox) > _MOST_PIECES:
            raise ProtocolError("a command's output overran its window")
        # A command that prints a byte at a time would otherwise cost an object for each.
        adjoins = inbox and (inbox[-1].stream, self._received) == (message.stream, message.offset)
        self._received = message.offset + size
        if adjoins and len(inbox[-1].data) + size <= _SMALL_PIECE:
            last = inbox.pop()
            message = m.Output(self.id, last.offset, last.stream, last.data + message.data)
        inbox.append(message)
        self._inbox_moved.set()

    async def _next_output(self) -> m.Output | None:
        while not (self._inbox or self.ended):
            self._inbox_moved.clear()
            await self._inbox_moved.wait()
        return self._inbox.popleft() if self._inbox else None

    async def _log(self, message: m.Output) -> None:
        if message.offset > self._logged:
            self._output.skip(message.offset - self._logged)
        await self._output.add("stdout" if message.stream == 1 else "stderr", message.data)
        await self._used(message)

    async def _discard(self) -> None:
        """Take the output, as the daemon holds a command's end back until it is all taken."""
        if self.starts_anew:
            await self.signal(SIGKILL)
        while output := await self._next_output():
            await self._used(output)

    async def _used(self, message: m.Output) -> None:
        self._logged = message.offset + len(message.data)
        self._inbox_bytes -= len(message.data)
        if self._attach_due and self._inbox_bytes <= _MOST_UNREAD:
            self._attach_due = False
            await self._send(m.Attach(self.id, self._received))
        elif self._logged - self._credited >= limits.STREAM_WINDOW // 4:
            self._credited = self._logged
            await self._send(m.Credit(self.id, self._logged))

    async def _send(self, message: m.Message) -> None:
        async with self._sending:
            await self._send_now(message)

    async def _send_now(self, message: m.Message) -> bool:
        """Send if the link is up. What matters is sent again by `resume`."""
        if self._link:
            with contextlib.suppress(LinkDownError):
                await self._link.send(message)
                return True
        return False
