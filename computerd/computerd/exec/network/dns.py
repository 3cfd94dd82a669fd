"""The commands' name server (RFC 1035). It has an address for each name that the host allows."""

import contextlib
import re
import socket
import struct
from collections.abc import Awaitable, Callable

import trio

from .outside import NAME_SERVER, Outside

ADDRESS = NAME_SERVER, 53

_HEAD = struct.Struct("!6H")
_A, _AAAA = 1, 28
_FINE, _MALFORMED, _FAILED, _NO_SUCH_NAME, _NOT_IMPLEMENTED = range(5)
_IS_ANSWER, _OPERATION, _RECURSION_DESIRED = 0x8000, 0x7800, 0x0100
_OUR_FLAGS = _IS_ANSWER | 0x0400 | 0x0080  # With authority, and recursion available.
_LIFETIME = 0  # In no cache, so that each command's lookups are seen, and a refusal can be undone.
_HOST_NAME = re.compile(rb"(?:[\w-]{1,63}\.)*[\w-]{1,63}")
_LONGEST_NAME = 253
_MOST_AT_ONCE = 64
_HOST_WAIT, _IDLE_WAIT = 4.0, 10.0  # Clients commonly wait five seconds for an answer.

# Takes a name, "udp" or "tcp", and the client's port. Gives an IPv4 address, or "" to refuse.
Resolver = Callable[[str, str, int], Awaitable[str]]


class NameServer:
    def __init__(self, outside: Outside, resolve: Resolver) -> None:
        self._resolve = resolve
        self._room = trio.Semaphore(_MOST_AT_ONCE)
        self._datagrams = outside.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._datagrams.bind(ADDRESS)
        self._streams = outside.open_socket(socket.AF_INET, socket.SOCK_STREAM)
        self._streams.bind(ADDRESS)
        self._streams.listen()

    async def run(self) -> None:
        datagrams = trio.socket.from_stdlib_socket(self._datagrams)
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._streams))

        async def reply(query: bytes, client: tuple[str, int]) -> None:
            with contextlib.suppress(OSError):
                if answered := await answer(query, self._resolve, "udp", client[1]):
                    await datagrams.sendto(answered, client)
            self._room.release()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, self._converse, [listener])
            while True:
                query, client = await datagrams.recvfrom(4096)
                await self._room.acquire()
                nursery.start_soon(reply, query, client)

    async def _converse(self, stream: trio.SocketStream) -> None:
        with contextlib.suppress(OSError, trio.BrokenResourceError, trio.TooSlowError):
            port, unread = stream.socket.getpeername()[1], b""
            while True:
                with trio.fail_after(_IDLE_WAIT):
                    while len(unread) < (end := 2 + int.from_bytes(unread[:2])):
                        if not (data := await stream.receive_some()):
                            return
                        unread += data
                    answered = await answer(unread[2:end], self._resolve, "tcp", port)
                    await stream.send_all(len(answered).to_bytes(2) + answered)
                unread = unread[end:]


async def answer(query: bytes, resolve: Resolver, protocol: str, port: int) -> bytes:
    """Empty for what is no query."""
    if len(query) < _HEAD.size or (head := _HEAD.unpack_from(query))[1] & _IS_ANSWER:
        return b""
    number, flags, questions = head[:3]
    code, question, record = _NOT_IMPLEMENTED, b"", b""
    if not flags & _OPERATION:
        labels, at = [], _HEAD.size
        while at < len(query) and 0 < query[at] < 64:
            labels.append(query[at + 1 : (at := at + 1 + query[at])])
        if questions != 1 or len(query) < at + 5 or query[at]:
            code = _MALFORMED
        else:
            question, kind = query[_HEAD.size : at + 5], int.from_bytes(query[at + 1 : at + 3])
            code, address = await _look_up(b".".join(labels).lower(), kind, resolve, protocol, port)
            if address and kind == _A:
                same_name = 0xC000 | _HEAD.size
                record = struct.pack("!HHHIH", same_name, _A, 1, _LIFETIME, 4)
                record += socket.inet_aton(address)
    flags = flags & (_OPERATION | _RECURSION_DESIRED) | _OUR_FLAGS | code
    return _HEAD.pack(number, flags, bool(question), bool(record), 0, 0) + question + record


async def _look_up(
    name: bytes, kind: int, resolve: Resolver, protocol: str, port: int
) -> tuple[int, str]:
    if len(name) > _LONGEST_NAME or not _HOST_NAME.fullmatch(name) or name.endswith(b".arpa"):
        return _NO_SUCH_NAME, ""
    if (text := name.decode()) == socket.gethostname() or f".{text}".endswith(".localhost"):
        return _FINE, "127.0.0.1"
    if kind not in (_A, _AAAA):
        return _FINE, ""
    with trio.move_on_after(_HOST_WAIT):
        address = await resolve(text, protocol, port)
        return _FINE if address else _NO_SUCH_NAME, address
    return _FAILED, ""
