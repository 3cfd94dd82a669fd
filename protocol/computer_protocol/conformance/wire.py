"""One connection, as messages."""

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from .. import messages as m
from . import codec
from .verdict import NonconformanceError


class RefusedError(NonconformanceError):
    """The daemon sent a Refusal. Some checks want it to."""


class Wire:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket

    async def send(self, *messages: m.Message) -> None:
        try:
            for message in messages:
                await self.socket.send(codec.encode(message))
        except ConnectionClosed as error:
            raise _closed(error) from None

    async def receive(self) -> m.FromDaemon:
        try:
            message = codec.decode(await self.socket.recv())
        except ConnectionClosed as error:
            raise _closed(error) from None
        if isinstance(message, m.Refusal):
            raise RefusedError(f"the daemon refused: {message.reason}")
        return message

    def cut(self) -> None:
        """End it as a failing network would, with no farewell."""
        self.socket.transport.abort()


def _closed(error: ConnectionClosed) -> NonconformanceError:
    return NonconformanceError(f"the connection closed with no Refusal ({error})")
