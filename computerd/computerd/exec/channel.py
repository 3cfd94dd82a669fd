"""A command's bytes in and out: a bounded log that can be replayed, with flow control.

While a host is attached, output is held back and none is lost. While none is, the command fills
the log and then waits a while for the host. After that it runs on, and the oldest output makes way.
"""

import math
from collections import deque
from collections.abc import Callable

import trio

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import Revision

from ..peer import Bell, Peer

LOG_SIZE = 8 * limits.MIB
_MOST_PIECES = 65_536
_SMALL_PIECE = 4 * limits.KIB
# Leaves space for what the pipes still hold when the command exits.
_UNATTENDED = LOG_SIZE - 3 * limits.MIB
_HOST_WAIT = 10.0


class Channel:
    def __init__(self, exec_id: str) -> None:
        self.id = exec_id
        self.size = 0
        self.bell = Bell()
        self.input: deque[bytes] = deque()  # An empty item ends it.
        self._input_received = 0
        self._input_used = 0
        self._input_ended = False
        self._peer: Peer | None = None
        self._log: deque[m.Output] = deque()
        self._unsent: deque[m.Output] = deque()
        self._credit = 0
        self._revision: Revision | None = None
        self._last: m.Exited | m.Failed | None = None
        self._hold_until = math.inf

    @property
    def kept(self) -> int:
        return self.size - self._log[0].offset if self._log else 0

    async def room(self, unless: Callable[[], bool]) -> None:
        """Wait until more output may be written."""
        while not unless() and trio.current_time() < self._hold_until:
            if self.size - self._credit < (limits.STREAM_WINDOW if self._peer else _UNATTENDED):
                return
            with trio.move_on_at(self._hold_until):
                await self.bell.wait()

    def attach(self, peer: Peer, offset: int) -> None:
        self._peer, self._hold_until = peer, math.inf
        self._unsent = deque(
            m.Output(self.id, offset, out.stream, out.data[offset - out.offset :])
            if out.offset < offset
            else out
            for out in self._log
            if out.offset + len(out.data) > offset
        )
        self._credit = self._unsent[0].offset if self._unsent else self.size
        if self._revision is not None:
            self.begin(self._revision)
            peer.send(m.Credit(self.id, self._input_used))
        self._pump()
        self.bell.ring()

    def detach(self) -> None:
        self._peer = None
        self._hold_until = min(self._hold_until, trio.current_time() + _HOST_WAIT)
        self._unsent.clear()
        self.bell.ring()

    def begin(self, revision: Revision) -> None:
        self._revision = revision
        if self._peer:
            self._peer.send(m.Started(self.id, revision, self._input_received))

    def write(self, stream: int, data: bytes) -> None:
        output = m.Output(self.id, self.size, 1 if stream == 1 else 2, data)
        self.size += len(data)
        last = self._log[-1] if self._log else None
        if last and last.stream == output.stream and len(last.data) + len(data) <= _SMALL_PIECE:
            self._log[-1] = m.Output(self.id, last.offset, last.stream, last.data + data)
        else:
            self._log.append(output)
        while self.kept > LOG_SIZE or len(self._log) > _MOST_PIECES:
            self._log.popleft()
        if self._peer:
            self._unsent.append(output)
            self._pump()

    async def end(self, last: m.Exited | m.Failed) -> None:
        """Returns once an attached host has been sent everything."""
        self._last = last
        self._pump()
        await self.bell.until(lambda: self._peer is None)

    def drop_log(self, before: float = math.inf) -> None:
        while self._log and self._log[0].offset + len(self._log[0].data) <= before:
            self._log.popleft()

    def credit(self, offset: int) -> None:
        self._credit = max(self._credit, offset)
        if self._unsent:
            self._pump()
        self.bell.ring()

    def receive(self, message: m.Input) -> None:
        """Queue input. After a reconnection, some of it may be a repeat."""
        if self._input_ended:
            return
        if data := message.data[max(0, self._input_received - message.offset) :]:
            self._input_received += len(data)
            self.input.append(data)
        if message.last:
            self._input_ended = True
            self.input.append(b"")
        self.bell.ring()

    def used_input(self, size: int) -> None:
        self._input_used += size
        if self._peer:
            self._peer.send(m.Credit(self.id, self._input_used))

    def _pump(self) -> None:
        if peer := self._peer:
            while self._unsent and self._unsent[0].offset - self._credit < limits.STREAM_WINDOW:
                peer.send(self._unsent.popleft())
            if self._last and not self._unsent:
                peer.send(self._last)
                self._peer = None
