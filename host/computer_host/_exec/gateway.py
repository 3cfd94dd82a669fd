"""Hands the connections and lookups that a daemon carries to the proxy, and records them."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError

from .._common.errors import ComputerError, StoreError
from .._common.linux_numbers import SIGKILL
from .._common.results import NetworkRequest, Output
from .._common.tasks import running
from .._network.hints import not_allowed
from .._store import requests
from .._store.publish import Cause
from .._store.store import Store
from .daemon_command import DaemonCommand
from .output import OutputLog

if TYPE_CHECKING:
    from .._network.proxy import Proxy

log = logging.getLogger("computer_host")

_REMEMBERED = 4096
# Connections linger here after they end in the daemon, so an honest one can be ahead of us.
_MOST_WAITING = 8 * limits.MAX_PROXY_CONNECTIONS
# For a server to take the last that a client sent: after a reset, and after a proper close.
_LINGER, _FLUSH_WAIT = 1.0, 30.0
_CLOSE_WAIT = 300.0  # For a client to read the last that it was sent.


class _Client:
    """A command's connection. What it sends arrives as a tunnel's output."""

    def __init__(self, connection: str) -> None:
        self._pieces: asyncio.Queue[bytes | None] = asyncio.Queue(1)  # None is a reset.
        self._discarding = self._has_read_all = False
        self.is_accepted = self.is_finished = False
        output = OutputLog(0, self._hear)
        self.tunnel = DaemonCommand(connection, None, "a connection to the proxy", output)
        self.tunnel.is_tunnel = True
        self.tunnel.starts_anew = True  # So that abandoning it closes it.

    async def read(self) -> bytes:
        if self._has_read_all:
            return b""
        if (piece := await self._pieces.get()) is None:
            self._pieces.put_nowait(None)
            raise ConnectionResetError
        self._has_read_all = not piece
        return piece

    async def write(self, data: bytes) -> None:
        if self.tunnel.ended:
            raise ConnectionResetError
        await self.tunnel.write(data, False)

    async def finish(self) -> None:
        await self.tunnel.write(b"", True)
        self.is_finished = True

    async def pump(self) -> None:
        if (await self.tunnel.wait()).status != "completed" and not self._discarding:
            await self._pieces.put(None)

    def discard(self) -> None:
        self._discarding = True
        while not self._pieces.empty():
            self._pieces.get_nowait()

    async def _hear(self, output: Output) -> None:
        if not self._discarding:
            await self._pieces.put(output.data if output.stream == "stdout" else b"")


class Gateway:
    """With no `proxy`, it refuses everything.

    `follow` attaches to a tunnel. `commands` are the running ones, by id.
    """

    def __init__(
        self,
        store: Store,
        commands: Mapping[str, DaemonCommand],
        follow: Callable[[DaemonCommand], Awaitable[None]],
        send: Callable[[m.Message], Awaitable[None]],
        cause_of: Callable[[str], Cause],
    ) -> None:
        self.proxy: Proxy | None = None
        self.store = store
        self._commands = commands
        self._follow = follow
        self._send = send
        self._cause_of = cause_of
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(limits.MAX_PROXY_CONNECTIONS)
        self._recorded: dict[tuple[Cause, NetworkRequest], None] = {}

    def accept(self, asked: m.Opened | m.Resolve) -> None:
        if asked.id in self._serving or asked.id in self._commands:
            return
        if len(self._serving) >= _MOST_WAITING:
            raise ProtocolError(f"over {limits.MAX_PROXY_CONNECTIONS} proxy connections are open")
        task = self._serving[asked.id] = asyncio.create_task(self._answer(asked))
        task.add_done_callback(lambda _: self._serving.pop(asked.id))

    async def close(self) -> None:
        for task in (tasks := list(self._serving.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def tell(self, command_id: str, text: str) -> None:
        if command := self._commands.get(command_id):
            await command.tell(text)

    async def record(self, command_id: str, request: NetworkRequest) -> None:
        command, cause = self._commands.get(command_id), self._cause_of(command_id)
        if command:
            await command.note(request)
        if (key := (cause, request)) in self._recorded and cause.step:
            return
        if len(self._recorded) >= _REMEMBERED:
            self._recorded.clear()
        self._recorded[key] = None
        try:
            write = self.store.write(lambda db: requests.record(db, cause, request), durable=False)
            self.store.announce(await write)
        except StoreError as error:
            log.warning("could not log a request for %s: %s", request.host, error)

    async def _answer(self, asked: m.Opened | m.Resolve) -> None:
        with contextlib.suppress(ComputerError):  # The daemon has gone.
            if isinstance(asked, m.Resolve):
                if not (address := self.proxy and self.proxy.address_of(asked.name)):
                    await self._record_refusal(asked.command, asked.name, 0)
                return await self._send(m.Resolved(asked.id, int(IPv4Address(address or 0))))
            client = _Client(asked.id)
            if self.proxy:
                async with self._room:
                    await self._serve(self.proxy, asked, client)
            elif asked.host:
                await self._record_refusal(asked.command, asked.host, asked.port)
            if not client.is_accepted:
                await self._send(m.Signal(asked.id, SIGKILL))
        return None

    async def _record_refusal(self, command: str, host: str, port: int) -> None:
        await self.record(command, NetworkRequest(host, port, False, not_allowed(host, port)))

    async def _serve(self, proxy: "Proxy", asked: m.Opened, client: _Client) -> None:
        async def accept() -> _Client:
            client.is_accepted = True
            await self._follow(client.tunnel)
            return client

        async def serve() -> None:
            if asked.host:
                await proxy.carry((asked.host, asked.port), accept, self, asked.command)
            else:
                await proxy.serve(await accept(), self)

        try:
            async with running() as tasks:
                pumping, serving = tasks.spawn(client.pump()), tasks.spawn(serve())
                gone = tasks.spawn(client.tunnel.ending.wait())
                await asyncio.wait([serving, gone], return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait(
                    [serving], timeout=_FLUSH_WAIT if client.is_finished else _LINGER
                )
                if serving.done() and not serving.cancelled():
                    serving.result()
                    if client.is_finished:
                        client.discard()
                        await asyncio.wait([pumping], timeout=_CLOSE_WAIT)
        finally:
            if client.is_accepted:
                client.tunnel.abandon()
