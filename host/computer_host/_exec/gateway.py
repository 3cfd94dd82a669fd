"""Hands the connections that a daemon carries to the proxy, and records what they ask for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from computer_protocol import limits
from computer_protocol.errors import ProtocolError
from computer_protocol.messages import Listen

from .._common.errors import ComputerError, StoreError
from .._common.results import NetworkRequest, Output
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
_MOST_WAITING = 4 * limits.MAX_PROXY_CONNECTIONS
_LINGER = 1.0
_CLOSE_WAIT = 300.0  # For a client to read the last that it was sent.


class _Client:
    """A connection to the proxy. What the command sends arrives as a tunnel's output."""

    def __init__(self, connection: str) -> None:
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._discarding = False
        output = OutputLog(0, self._hear)
        self.tunnel = DaemonCommand(connection, None, "a connection to the proxy", output)
        self.tunnel.starts_anew = True  # So that abandoning it closes it.

    async def read(self) -> bytes:
        return await self._pieces.get()

    async def write(self, data: bytes) -> None:
        if self.tunnel.ended:
            raise ConnectionResetError
        await self.tunnel.write(data, False)

    async def pump(self) -> None:
        await self.tunnel.wait()
        while not self._discarding:  # Each read from now on finds the end.
            await self._pieces.put(b"")

    async def finish(self) -> None:
        self._discarding = True
        while not self._pieces.empty():
            self._pieces.get_nowait()
        await self.tunnel.write(b"", True)

    async def _hear(self, output: Output) -> None:
        if not self._discarding:
            await self._pieces.put(output.data)


class Gateway:
    """`follow` attaches to a tunnel. `commands` are the running ones, by id."""

    def __init__(
        self,
        proxy: "Proxy",
        store: Store,
        commands: Mapping[str, DaemonCommand],
        follow: Callable[[DaemonCommand], Awaitable[None]],
        cause_of: Callable[[str], Cause],
    ) -> None:
        self.listen = Listen(proxy.authority.bundle, proxy.node_preload)
        self.proxy = proxy
        self.store = store
        self._commands = commands
        self._follow = follow
        self._cause_of = cause_of
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(limits.MAX_PROXY_CONNECTIONS)
        self._recorded: dict[tuple[Cause, NetworkRequest], None] = {}

    def accept(self, connection: str) -> None:
        if connection in self._serving or connection in self._commands:
            return
        if len(self._serving) >= _MOST_WAITING:
            raise ProtocolError(f"over {limits.MAX_PROXY_CONNECTIONS} proxy connections are open")
        task = self._serving[connection] = asyncio.create_task(self._serve_in_turn(connection))
        task.add_done_callback(lambda _: self._serving.pop(connection))

    async def close(self) -> None:
        for task in (tasks := list(self._serving.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve_in_turn(self, connection: str) -> None:
        async with self._room:
            await self._serve(_Client(connection))

    async def _serve(self, client: _Client) -> None:
        try:
            await self._follow(client.tunnel)
        except ComputerError:
            return
        pumping = asyncio.create_task(client.pump())
        serving = asyncio.create_task(self.proxy.serve(client, self._record))
        gone = asyncio.create_task(client.tunnel.ending.wait())
        try:
            await asyncio.wait([serving, gone], return_when=asyncio.FIRST_COMPLETED)
            # The client has gone, though what it sent last may still be on its way to a server.
            await asyncio.wait([serving], timeout=_LINGER)
            if serving.done():
                serving.result()
                await client.finish()
                await asyncio.wait([pumping], timeout=_CLOSE_WAIT)
        finally:
            for task in pumping, serving, gone:
                task.cancel()
            await asyncio.gather(pumping, serving, gone, return_exceptions=True)
            client.tunnel.abandon()

    async def _record(self, command_id: str, request: NetworkRequest) -> None:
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
