"""A forwarded connection: a command whose input and output are a loopback socket."""

import contextlib
import errno
import math
import socket

import trio

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import Revision

from ..peer import Peer
from .channel import Channel

_HOST_WAIT = 60.0
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class Tunnel:
    """It waits for a host that is away, where a command would run on and drop its output.

    `end` is a port to connect to, or a connection that a command has made to the proxy.
    """

    def __init__(self, tunnel_id: str, end: int | trio.SocketStream) -> None:
        self.channel = Channel(tunnel_id)
        self._end = end
        self._scope = trio.CancelScope(deadline=trio.current_time() + _HOST_WAIT)
        self._attached = False
        self._credit = 0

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
            case m.Input():
                self.channel.receive(message)
            case m.Signal():
                self._scope.cancel()

    def detach(self) -> None:
        if self._attached:
            self._attached, self._scope.deadline = False, trio.current_time() + _HOST_WAIT
            self.channel.detach()

    async def run(self) -> None:
        """It ends as "completed" only if all that the server sent has been passed on."""
        channel, completed = self.channel, False
        with self._scope:
            try:
                stream = await _connect(self._end) if isinstance(self._end, int) else self._end
            except OSError as error:
                failure = m.Failed(channel.id, error.errno or errno.EIO, str(error.strerror))
                await channel.end(failure)
                return
            channel.begin(Revision(0))
            async with stream, trio.open_nursery() as nursery:
                nursery.start_soon(self._feed, stream)
                completed = await self._read(stream)
                nursery.cancel_scope.cancel()
        outcome = m.Outcome(Revision(0), [], "")
        await channel.end(
            m.Exited(channel.id, "completed" if completed else "killed", 0, channel.size, outcome)
        )

    def _has_room(self) -> bool:
        return self._attached and self.channel.size - self._credit < limits.STREAM_WINDOW

    async def _read(self, stream: trio.SocketStream) -> bool:
        with contextlib.suppress(trio.BrokenResourceError):
            while True:
                data = await stream.receive_some(limits.MAX_STREAM_DATA)
                await self.channel.bell.until(self._has_room)  # So nothing is left unsent.
                if not data:
                    return True
                self.channel.write(1, data)
        return False

    async def _feed(self, stream: trio.SocketStream) -> None:
        channel = self.channel
        with contextlib.suppress(trio.BrokenResourceError):
            while True:
                await channel.bell.until(lambda: channel.input)
                if not (data := channel.input.popleft()):
                    return await stream.send_eof()
                await stream.send_all(data)
                channel.used_input(len(data))


async def _connect(port: int) -> trio.SocketStream:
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
