"""Carries each connection and lookup of a command's to the host, with who made it."""

import contextlib
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from computer_protocol import limits
from computer_protocol import messages as m

from ...config import Config
from ...peer import Bell, LinkDownError, Peer, Uplink
from ...threads import run_in_thread
from ...writers import Writers
from ..tunnel import Tunnel, reset
from . import dns
from .attempts import Attempt, Attempts
from .clients import Clients
from .outside import Outside
from .owners import find_owner

log = logging.getLogger("computerd")

_LOOPBACKS = {"localhost": ("127.0.0.1", "::1")}
_IDLE = 2.0  # When there is no room, a connection that has been silent this long makes way.


class Gateway:
    """`relay` runs a tunnel to its end, and lets the host attach to it meanwhile."""

    def __init__(
        self,
        config: Config,
        uplink: Uplink,
        writers: Writers,
        nursery: trio.Nursery,
        relay: Callable[[Tunnel], Awaitable[None]],
    ) -> None:
        self._uplink = uplink
        self._writers = writers
        self._nursery = nursery
        self._relay = relay
        self._owns_network = "network" in config.owns
        self._clients = Clients(config)
        self._port = 0
        self._peer: Peer | None = None  # The latest that sent a Listen.
        self._has_proxy = False
        self._lent: dict[tuple[str, int], trio.CancelScope] = {}  # The host's ports on loopback.
        self._open: set[Tunnel] = set()
        self._attempts: set[Attempt] = set()
        self._answers: dict[str, str | None] = {}
        self._bell = Bell()
        self._unprepared = 0
        self._preparing = trio.Lock()
        self._searching = trio.Lock()
        if self._owns_network:
            self._prepare(self._open_outside)

    def hear(self, peer: Peer, message: m.Listen | m.Resolved) -> None:
        """Raises OSError if the proxy cannot listen."""
        if isinstance(message, m.Resolved):
            if message.id in self._answers:
                self._answers[message.id] = socket.inet_ntoa(message.address.to_bytes(4))
                self._uplink.bell.ring()
            return
        self._has_proxy = message.proxy
        if message.proxy and not self._port:
            server = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
            self._port = server.getsockname()[1]
            self._nursery.start_soon(self._accept_forever, server, "", trio.CancelScope())
        self._peer = peer
        self._prepare(partial(self._obey, message))

    async def environment(self, peer: Peer, command: str) -> dict[bytes, bytes]:
        """Waits until the network is ready. The user name tells the host who is asking."""
        await self._bell.until(lambda: not self._unprepared)
        if peer is not self._peer:
            return self._clients.offline_environment()
        proxy = f"http://{command}:-@127.0.0.1:{self._port}" if self._has_proxy else ""
        return self._clients.environment(proxy)

    def close(self) -> None:
        self._clients.close()

    def _prepare(self, step: Callable[[], Awaitable[None]]) -> None:
        """In the background, so that it overlaps with the rest of the start."""

        async def run() -> None:
            async with self._preparing:
                try:
                    await step()
                except OSError as error:
                    log.warning("could not set all of the commands' network up: %s", error)
            self._unprepared -= 1
            self._bell.ring()

        self._unprepared += 1
        self._nursery.start_soon(run)

    async def _open_outside(self) -> None:
        def build() -> tuple[dns.NameServer, list[Attempts]]:
            outside = Outside()
            try:
                watched = [Attempts(outside, family) for family in outside.families]
                return dns.NameServer(outside, self._resolve), watched
            except OSError:
                outside.close()  # Or connections would wait there for nobody.
                raise

        try:
            name_server, watched = await run_in_thread(build)
        except OSError as error:
            return log.info("commands have a network only by the proxy's variables: %s", error)
        self._nursery.start_soon(name_server.run)
        for attempts in watched:
            self._nursery.start_soon(self._watch_forever, attempts)
        return await run_in_thread(self._clients.use_name_server)

    async def _obey(self, listen: m.Listen) -> None:
        wanted = {
            (address, port): host
            for host, port in (listen.loopback if self._owns_network else ())
            for address in _LOOPBACKS.get(host, [host])
        }
        for place in self._lent.keys() - wanted.keys():
            self._lent.pop(place).cancel()
        for place in wanted.keys() - self._lent.keys():
            family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
            with contextlib.suppress(OSError):  # A command has the port already, and keeps it.
                server = socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
                scope = self._lent[place] = trio.CancelScope()
                self._nursery.start_soon(self._accept_forever, server, wanted[place], scope)
        await run_in_thread(self._clients.trust, listen)

    async def _accept_forever(
        self, server: socket.socket, host: str, scope: trio.CancelScope
    ) -> None:
        """With no `host`, this is the proxy's port, where a request says what it is for."""
        port = server.getsockname()[1] if host else 0
        with scope, trio.socket.from_stdlib_socket(server) as listening:
            while True:
                try:
                    stream = await trio.SocketListener(listening).accept()
                except OSError as error:  # Out of descriptors, for now.
                    log.warning("could not accept a command's connection: %s", error.strerror)
                    await trio.sleep(1)
                    continue
                with trio.CancelScope(shield=True):
                    tunnel = await self._admit(partial(_given, stream))
                self._nursery.start_soon(self._carry_accepted, tunnel, stream, host, port)

    async def _watch_forever(self, attempts: Attempts) -> None:
        while True:
            attempt = await attempts.next()
            if attempt not in self._attempts and attempt.server != dns.ADDRESS:
                self._attempts.add(attempt)
                tunnel = await self._admit(partial(attempts.accept, attempt))
                self._nursery.start_soon(self._carry_attempt, tunnel, attempts, attempt)

    async def _admit(self, connect: Callable[[], Awaitable[trio.SocketStream]]) -> Tunnel:
        while len(self._open) >= limits.MAX_PROXY_CONNECTIONS:
            idlest = max(self._open, key=Tunnel.idle_time)
            if idlest.idle_time() >= _IDLE:
                idlest.cut()
            with trio.move_on_after(_IDLE / 4):
                await self._bell.wait()
        self._open.add(tunnel := Tunnel(secrets.token_hex(12), connect))
        return tunnel

    async def _carry_accepted(
        self, tunnel: Tunnel, stream: trio.SocketStream, host: str, port: int
    ) -> None:
        client_port = 0
        with contextlib.suppress(OSError):
            client_port = stream.socket.getpeername()[1]
        await self._carry(tunnel, client_port, host, port)
        reset(stream)  # If the host refused it, it is still open.

    async def _carry_attempt(self, tunnel: Tunnel, attempts: Attempts, attempt: Attempt) -> None:
        await self._carry(tunnel, attempt.client[1], *attempt.server)
        if not tunnel.has_connected:
            attempts.refuse(attempt)
        self._attempts.remove(attempt)

    async def _carry(self, tunnel: Tunnel, client_port: int, host: str, port: int) -> None:
        command = await self._command_with("tcp", client_port, port) if host else ""
        async with trio.open_nursery() as nursery:
            opened = m.Opened(tunnel.channel.id, command, host, port)
            nursery.start_soon(self._repeat, opened, lambda: tunnel.has_connected)
            await self._relay(tunnel)
            nursery.cancel_scope.cancel()
        self._open.remove(tunnel)
        self._bell.ring()

    async def _resolve(self, name: str, protocol: str, client_port: int) -> str:
        command = await self._command_with(protocol, client_port, dns.ADDRESS[1])
        self._answers[key := secrets.token_hex(12)] = None
        try:
            await self._repeat(m.Resolve(key, command, name), lambda: self._answers[key])
            return "" if (address := self._answers[key]) in (None, "0.0.0.0") else str(address)
        finally:
            del self._answers[key]

    async def _repeat(self, message: m.Message, is_answered: Callable[[], object]) -> None:
        """Send it on each connection to the host, as one that is cut may have lost it."""
        while True:
            peer = await self._uplink.connected()
            if is_answered():
                return None
            peer.send(message)
            with contextlib.suppress(LinkDownError):
                return await peer.until(is_answered)
            await trio.lowlevel.checkpoint()

    async def _command_with(self, protocol: str, port: int, remote_port: int) -> str:
        async with self._searching:  # The threads are for syncing first.
            with contextlib.suppress(OSError):
                if pid := await run_in_thread(find_owner, protocol, port, remote_port):
                    return self._writers.command_of(pid).id
        # The socket is closed, or is another user's.
        running = {each.command for each in self._writers.running}
        return running.pop().id if len(running) == 1 else ""


async def _given(stream: trio.SocketStream) -> trio.SocketStream:
    return stream
