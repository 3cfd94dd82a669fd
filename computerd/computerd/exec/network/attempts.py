"""The connections that commands try to make, seen as their first packet arrives outside.

Nothing listens there. To accept one, we connect to the client from the address that it asked for,
and TCP joins the two as a simultaneous open (RFC 9293, 3.5). So any port works, and `connect`
succeeds only if the real server has answered.
"""

import contextlib
import ctypes
import socket
import struct
from typing import NamedTuple

import trio

from .outside import Outside

_SYN, _RESET, _ACK = 0x02, 0x04, 0x10
_SO_ATTACH_FILTER, _IP_PKTINFO = 26, 8
_BACKLOG_BYTES = 4 << 20
_JOIN_WAIT = 5.0
# Classic BPF. IPv4's packets come with their IP header, whose length the first step takes.
_SKIP_IP_HEADER = [(0xB1, 0, 0, 0)]
_ONLY_FIRST_PACKETS = [
    (0x50, 0, 0, 13),  # Load TCP's flags.
    (0x54, 0, 0, _SYN | _RESET | _ACK),  # Mask them.
    (0x15, 0, 1, _SYN),  # If equal,
    (0x06, 0, 0, 128),  # take this much of the packet,
    (0x06, 0, 0, 0),  # and otherwise none.
]


class Attempt(NamedTuple):
    """A client that repeats its first packet gives an equal one."""

    client: tuple[str, int]
    server: tuple[str, int]
    sequence: int


class Attempts:
    """Those of one address family."""

    def __init__(self, outside: Outside, family: socket.AddressFamily) -> None:
        self._outside = outside
        self._family = family
        self._is_ipv4 = family == socket.AF_INET
        self._socket = raw = outside.open_socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP)
        steps = [*(_SKIP_IP_HEADER if self._is_ipv4 else ()), *_ONLY_FIRST_PACKETS]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BACKLOG_BYTES)
        if not self._is_ipv4:
            raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        raw.setblocking(False)

    async def next(self) -> Attempt:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            with contextlib.suppress(OSError, struct.error):
                packet, extras, _, sender = self._socket.recvmsg(128, 128)
                if self._is_ipv4:
                    target, packet = packet[16:20], packet[4 * (packet[0] & 0xF) :]
                else:
                    target = extras[0][2][:16]
                source_port, port, sequence = struct.unpack_from("!HHI", packet)
                server = socket.inet_ntop(self._family, target), port
                return Attempt((sender[0], source_port), server, sequence)

    async def accept(self, attempt: Attempt) -> trio.SocketStream:
        """Raises OSError if the client has given up."""
        made = self._outside.open_socket(self._family, socket.SOCK_STREAM)
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(trio.socket.from_stdlib_socket(made))
            await connection.bind(attempt.server)
            with trio.move_on_after(_JOIN_WAIT):
                await connection.connect(attempt.client)
                stack.pop_all()
                return trio.SocketStream(connection)
        raise TimeoutError

    def refuse(self, attempt: Attempt) -> None:
        (client, client_port), (server, port), sequence = attempt
        source, target = (socket.inet_pton(self._family, each) for each in (server, client))
        acknowledged, words = (sequence + 1) & 0xFFFF_FFFF, 5
        head = struct.pack("!HH4xIBB2x", port, client_port, acknowledged, words << 4, _RESET | _ACK)
        covered = source + target + struct.pack("!HH", socket.IPPROTO_TCP, 4 * words) + head
        checksum = -int.from_bytes(covered) % 0xFFFF  # The ones' complement of the sum of words.
        if self._is_ipv4:
            origin = socket.IPPROTO_IP, _IP_PKTINFO, bytes(4) + source + bytes(4)
        else:
            origin = socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, source + bytes(4)
        with contextlib.suppress(OSError):  # The client will try again.
            self._socket.sendmsg([head, struct.pack("!H2x", checksum)], [origin], 0, (client, 0))
