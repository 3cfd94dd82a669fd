"""Ends a connection that is flooded below the level of messages.

The library answers each ping at once and with no back-pressure, so a peer that pings and never
reads would fill this process's memory with pongs. And after a bad frame, it goes on reading
for as long as it hopes for a polite close.

It has no setting or hook for either, so this wraps two of a connection's undocumented methods.
Nothing else touches them, and tests/untrusted/test_floods.py fails if they move.
"""

import time

from websockets.asyncio.connection import Connection
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event

from computer_protocol import limits
from computer_protocol.errors import ProtocolError


class PingGuard:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._process = connection.process_event
        self._send = connection.send_data
        self._pings = 0
        self._since = time.monotonic()
        connection.process_event = self._count  # type: ignore[method-assign]
        connection.send_data = self._flush  # type: ignore[method-assign]

    def check(self) -> None:
        """Raise if the connection was ended for a flood."""
        if self._pings > limits.MAX_PINGS:
            raise ProtocolError(f"got over {limits.MAX_PINGS} WebSocket pings or pongs in a burst")

    def _flush(self) -> None:
        self._send()
        protocol = self._connection.protocol
        sent, rcvd = protocol.close_sent, protocol.close_rcvd
        if sent and sent.code in (CloseCode.MESSAGE_TOO_BIG, CloseCode.PROTOCOL_ERROR) and not rcvd:
            self._connection.transport.abort()

    def _count(self, event: Event) -> None:
        self._process(event)
        if not (isinstance(event, Frame) and event.opcode in (Opcode.PING, Opcode.PONG)):
            return
        if self._pings > limits.MAX_PINGS:
            return
        # A burst lasts a second, and then for as long as the peer is not reading.
        if time.monotonic() > self._since + 1 and not self._connection.paused:
            self._pings, self._since = 0, time.monotonic()
        self._pings += 1
        if self._pings > limits.MAX_PINGS:
            self._connection.transport.abort()
