"""Opens the machine's listening ports to the browser, each on an origin of its own.

What such a port serves is the agent's, so it must gain nothing by being opened. Another port of
127.0.0.1 would not do: a browser sends a host's cookies to all of its ports, and a service worker
would stay there for whichever program took the port next. So each gets a name under `.localhost`,
which browsers resolve by themselves. The name cannot be guessed, and is all that a visitor needs.

The names share the console's port, so one SSH tunnel carries everything. A browser uses a
connection for one origin only. So the first `Host` header decides where a connection goes, and then
its bytes pass unread: WebSockets and streams work as they would on the machine.
"""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from .. import BackendError
from .._common.tasks import Tasks
from .._exec.forward import relay
from .branches import Branches
from .problems import EXPECTED, problem

_HOST = re.compile(rb"\r\nhost:[ \t]*([^\r\n:]*)[^\r\n]*\r\n|\r\n\r\n", re.IGNORECASE)
_LONGEST_HEAD = 64 << 10


class Ports:
    def __init__(self, branches: Branches, own_port: int) -> None:
        self._branches = branches
        self._own_port = own_port
        self._names: dict[tuple[str, int], str] = {}
        self._targets: dict[bytes, tuple[str, int]] = {}
        self._undecided: set[asyncio.BaseTransport] = set()
        self._connections = Tasks()

    def url(self, branch: str, port: int) -> str:
        """It stays the same until the console stops."""
        name = self._names.setdefault((branch, port), f"{port}-{secrets.token_hex(12)}.localhost")
        self._targets[name.encode()] = branch, port
        return f"http://{name}:{self._own_port}/"

    def protocol(self, **options: Any) -> asyncio.Protocol:
        """For uvicorn to call, in place of its class for HTTP connections."""
        return _Undecided(self._undecided, partial(self._protocol_for, options))

    async def close(self) -> None:
        for transport in list(self._undecided):
            transport.close()
        await self._connections.cancel()

    def _protocol_for(self, options: dict[str, Any], host: bytes) -> asyncio.Protocol:
        if not (target := self._targets.get(host.lower())):
            return H11Protocol(**options)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.spawn(self._carry(*target, reader, writer))

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)

    async def _carry(
        self, name: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer):
            try:
                async with self._branches.using(name) as branch:
                    machine = branch.terminals.machine
                    # Connecting would start a machine, for a page that was merely left open.
                    ports = [each.port for each in await branch.terminals.listening()]
                    if not machine or port not in ports:
                        raise BackendError(f"Nothing is listening on port {port} of the machine.")
                    await relay(machine, port, reader, writer)
            except EXPECTED as error:
                writer.write(_bad_gateway(problem(error)[1]))


class _Undecided(asyncio.Protocol):
    """Reads as far as the `Host` header, and hands the connection to the protocol for that."""

    def __init__(
        self, others: set[asyncio.BaseTransport], choose: Callable[[bytes], asyncio.Protocol]
    ) -> None:
        self._others = others
        self._choose = choose
        self._head = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._others.add(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._others.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        self._head += data
        found = _HOST.search(self._head)
        # What is plainly not HTTP, such as TLS, goes on at once to be refused.
        if found or len(self._head) > _LONGEST_HEAD or not self._head[:1].isalpha():
            self._others.discard(self._transport)
            protocol = self._choose((found and found[1]) or b"")
            self._transport.set_protocol(protocol)
            protocol.connection_made(self._transport)
            protocol.data_received(self._head)


def _bad_gateway(reason: str) -> bytes:
    body = reason.encode(errors="replace")
    return (
        b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain; charset=utf-8\r\n"
        b"X-Content-Type-Options: nosniff\r\nConnection: close\r\n"
        b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    )
