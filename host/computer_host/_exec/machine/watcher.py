"""One guest's view of a program. To its `Relay`, this plays the part of a command."""

import asyncio
from collections import deque
from typing import Protocol

from computer_protocol import limits
from computer_protocol.tree import Revision

from ..._common.results import Stream
from ..backend import Ending, Execution
from ..screen.modes import Modes
from ..screen.screen import Screen
from . import messages as k
from .relay import Relay

_MOST_BEHIND = limits.MIB


class Watched(Protocol):
    screen: Screen
    ended: asyncio.Event

    def facts(self) -> k.Program: ...
    async def take_input(self, watcher: "Watcher", data: bytes, last: bool) -> None: ...
    async def follow_size(self, watcher: "Watcher") -> None: ...
    async def signal(self, number: int) -> None: ...


class Watcher(Execution):
    """Output waits here for the guest. If too much does, it is dropped for a new drawing.

    With no `size` it is no terminal, and gets plain lines in place of a drawing.
    """

    revision_before = Revision(0)

    def __init__(self, program: Watched, relay: Relay, size: tuple[int, int] | None) -> None:
        self.program = program
        self.relay = relay
        self.size = size
        self.is_behind = False
        self.overdue_replies = 0  # To questions that the screen has answered in its place.
        self._modes = Modes()  # Of its terminal, once that has all that we have sent.
        self._waiting: deque[bytearray] = deque()
        self._waiting_size = 0
        self._changed = asyncio.Event()

    def offer(self, output: bytes) -> None:
        self._waiting_size += len(output)
        if self.is_behind or (self._waiting and self._waiting_size > _MOST_BEHIND):
            self.redraw()
        elif self._waiting and len(self._waiting[-1]) < limits.MAX_STREAM_DATA // 4:
            self._waiting[-1] += output
        else:
            self._waiting.append(bytearray(output))
        self._changed.set()

    def redraw(self) -> None:
        self.is_behind, self._waiting_size = True, 0
        self._waiting.clear()
        self._changed.set()

    def tell(self) -> None:
        """Of the program's present state."""
        self.relay.post(k.Shown(self.relay.id, self.program.facts()))
        self._changed.set()

    async def wait(self) -> Ending:
        while True:
            if self.is_behind:
                self.is_behind, self._waiting_size = False, 0
                await self._send(self._drawing())
            elif self._waiting:
                self._waiting_size -= len(output := self._waiting.popleft())
                await self._send(bytes(output))
            elif ending := self.program.facts().ending:
                self.tell()
                return ending
            else:
                self._changed.clear()
                await self._changed.wait()

    async def pass_on(self, stream: Stream, data: bytes) -> None:
        """In place of `offer`, for a caller whose pipes the program has. This waits for it."""
        await self.relay.add(stream, data)

    async def write(self, data: bytes, last: bool) -> None:
        await self.program.take_input(self, data, last)

    async def signal(self, number: int) -> None:
        await self.program.signal(number)

    async def resize(self, rows: int, columns: int) -> None:
        self.size = rows, columns
        await self.program.follow_size(self)

    def _drawing(self) -> bytes:
        if not self.size:
            return b"\r\ncomputer: some output was skipped\r\n" + self.program.screen.lines()
        undoing, self._modes = self._modes.undo().encode(), Modes()
        return undoing + self.program.screen.draw(is_first=False)

    async def _send(self, output: bytes) -> None:
        self._modes.scan(output)
        for start in range(0, len(output), limits.MAX_STREAM_DATA):
            await self.relay.add("stdout", output[start : start + limits.MAX_STREAM_DATA])
