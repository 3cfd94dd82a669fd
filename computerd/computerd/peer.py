"""The connection to the host, as the rest of the daemon sees it."""

import contextlib
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

import trio

from computer_protocol import codec, limits
from computer_protocol.messages import Message

_QUEUED_BYTES = 2 * limits.MIB


class LinkDownError(Exception):
    """This connection has ended. The host may come back on another."""


class Bell:
    """Wakes whoever is waiting, each time it rings."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def ring(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    async def wait(self) -> None:
        await self._lot.park()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._lot.park()


class Peer:
    """One connection. Sending never blocks, so it is safe anywhere, and keeps its order."""

    def __init__(self, bell: Bell, frame_size: int) -> None:
        self.frame_size = frame_size
        self.closed = False
        self.updates = 0  # How many of the host's updates have arrived.
        self.asked_chunks: set[bytes] = set()
        self.answers: deque[list[bytes]] = deque()  # To offers, in their order.
        self._bell = bell
        self._outbox: deque[bytes] = deque()
        self._queued = 0
        self._outbox_moved = Bell()

    def send(self, message: Message) -> None:
        if not self.closed:
            self._outbox.append(frame := codec.encode(message))
            self._queued += len(frame)
            self._outbox_moved.ring()

    async def drain(self, most: int = _QUEUED_BYTES) -> None:
        """Wait until no more than `most` bytes are unsent."""
        await self._outbox_moved.until(lambda: self._queued <= most or self.closed)
        if self.closed:
            raise LinkDownError

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that a message on this connection will make true."""
        await self._bell.until(lambda: condition() or self.closed)
        if not condition():
            raise LinkDownError

    async def wanted(self) -> list[bytes]:
        """Which chunks of the oldest open offer the host lacks."""
        await self.until(lambda: self.answers)
        return self.answers.popleft()

    async def write_forever(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        while True:
            await self._outbox_moved.until(lambda: self._outbox)
            frame = self._outbox.popleft()
            await write(frame)
            self._queued -= len(frame)
            self._outbox_moved.ring()

    def close(self) -> None:
        self.closed = True
        self._outbox_moved.ring()
        self._bell.ring()


class Uplink:
    """Whichever connection is current. Its bell rings when anything arrives on it."""

    def __init__(self) -> None:
        self.peer: Peer | None = None
        self.bell = Bell()
        self._patient: dict[trio.CancelScope, float] = {}

    def set_peer(self, peer: Peer | None) -> None:
        self.peer = peer
        for scope, seconds in self._patient.items():
            scope.deadline = self._deadline(seconds)
        self.bell.ring()

    async def connected(self) -> Peer:
        await self.bell.until(lambda: self.peer)
        assert self.peer
        return self.peer

    @contextlib.contextmanager
    def patience(self, seconds: float) -> Iterator[trio.CancelScope]:
        """A scope that is cancelled once the host has been away for this long."""
        with trio.CancelScope(deadline=self._deadline(seconds)) as scope:
            self._patient[scope] = seconds
            try:
                yield scope
            finally:
                del self._patient[scope]

    def _deadline(self, seconds: float) -> float:
        return math.inf if self.peer else trio.current_time() + seconds
