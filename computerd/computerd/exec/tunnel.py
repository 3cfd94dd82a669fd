"""A carried connection: a command whose input and output are a socket."""

import contextlib
import errno
import math
import socket
import struct
from collections.abc import Awaitable, Callable

import trio

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import Revision

from ..peer import Peer
from .channel import Channel

_HOST_WAIT = 60.0
_FLUSH_WAIT = 1.0  # For the input that came before a reset.
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class Tunnel:
    """It waits for a host that is away, where a command would run on and drop its output.

    `connect` gives the socket, once the host has attached.
    """

    def __init__(self, tunnel_id: str, connect: Callable[[], Awaitable[trio.SocketStream]]) -> None:
        self.channel = Channel(tunnel_id)
        self.has_connected = False
        self._connect = connect
        self._scope = trio.CancelScope(deadline=trio.current_time() + _HOST_WAIT)
        self._attached = False
        self._credit = 0
        self._used_at = math.inf
        self._has_read_all = False
        self._is_reset_by_host = False
        self._write_failure: BaseException | None = None

    def handle(self, peer: Peer, message: m.Message) -> None:
        match message:
            case m.Start() | m.Attach():
                offset = message.offset if isinstance(message, m.Attach) else 0
                self._attached, self._scope.deadline = True, math.inf
                self._credit = max(self._credit, offset)
                self.channel.attach(peer, offset)
            case m.Credit():
                self._credit = max(self._credit, message.offset)
                self.channel.credit(message.offset)
                self.channel.drop_log(before=message.offset)
            case m.Input():
                self.channel.receive(message)
            case m.Signal() if self.channel.input:
                self._is_reset_by_host = True
                self._scope.deadline = trio.current_time() + _FLUSH_WAIT
            case m.Signal():
                self.cut()

    def detach(self) -> None:
        if self._attached:
            self._attached, self._scope.deadline = False, trio.current_time() + _HOST_WAIT
            self.channel.detach()

    def idle_time(self) -> float:
        return trio.current_time() - self._used_at

    def cut(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        """It ends as "completed" only if both ends closed it, and all was passed on."""
        channel, completed = self.channel, False
        with self._scope:
            await channel.bell.until(lambda: self._attached)
            try:
                stream = await self._connect()
            except OSError as error:
                failure = m.Failed(channel.id, error.errno or errno.EIO, str(error.strerror))
                await channel.end(failure)
                return
            self.has_connected, self._used_at = True, trio.current_time()
            channel.begin(Revision(0))
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._feed, stream)
                    await self._read(stream)
                if completed := not self._scope.cancel_called:
                    stream.socket.close()
            finally:
                self._used_at = math.inf
                reset(stream)
        outcome = m.Outcome(Revision(0), [], "")
        await channel.end(
            m.Exited(channel.id, "completed" if completed else "killed", 0, channel.size, outcome)
        )

    def _has_room(self) -> bool:
        return self._attached and self.channel.size - self._credit < limits.STREAM_WINDOW

    async def _read(self, stream: trio.SocketStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            while True:
                data = await stream.receive_some(limits.MAX_STREAM_DATA)
                await self.channel.bell.until(self._has_room)  # So nothing is left unsent.
                if not data:
                    break
                self._used_at = trio.current_time()
                self.channel.write(1, data)
            # The kernel tells of a reset only once. After that, it looks like the end.
            self._has_read_all = not isinstance(self._write_failure, ConnectionResetError)
        if self._has_read_all:
            self.channel.write(2, b"\0")
        else:
            self.cut()

    async def _feed(self, stream: trio.SocketStream) -> None:
        """Input for a peer that has gone is dropped, until all that it sent has been read."""
        channel = self.channel
        while True:
            await channel.bell.until(lambda: channel.input)
            if not (data := channel.input[0]):
                with contextlib.suppress(trio.BrokenResourceError):
                    await stream.send_eof()
            else:
                try:
                    await stream.send_all(data)
                    self._used_at = trio.current_time()
                except trio.BrokenResourceError as error:
                    self._write_failure = self._write_failure or error.__cause__
                    if self._has_read_all:
                        return self.cut()
                channel.used_input(len(data))
            channel.input.popleft()
            if self._is_reset_by_host and not channel.input:
                return self.cut()
            if not data:
                return None


def reset(stream: trio.SocketStream) -> None:
    """Close it, unless it is closed, so that its peer knows that what it got is not whole."""
    with contextlib.suppress(OSError), stream.socket as closing:
        closing.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def connect_to_port(port: int) -> trio.SocketStream:
    errors = []
    for family, address in _LOOPBACKS:
        try:
            with contextlib.ExitStack() as stack:
                connection = stack.enter_context(trio.socket.socket(family))
                await connection.connect((address, port))
                stack.pop_all()
            return trio.SocketStream(connection)
        except OSError as error:
            errors.append(error)
    raise errors[0]
