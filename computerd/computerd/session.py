"""Serves one connection from the host: the handshake, then each message in order."""

import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from websockets.exceptions import ConnectionClosed

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.handshake import choose_version

from .exec.registry import Registry
from .peer import Peer
from .replica.sync import Sync
from .replicas import Replicas
from .websocket import Socket

log = logging.getLogger("computerd")

_HANDSHAKE_WAIT = 90.0
_FAREWELL_WAIT = 2.0


class _RefusedError(Exception):
    """A well-formed host that this daemon cannot serve."""


class Sessions:
    """One host is served at a time. A new connection for the same workspace takes over."""

    def __init__(
        self,
        replicas: Replicas,
        commands: Registry,
        projection: str,
        mount_point: str,
        stop: Callable[[], None],
        evict: Callable[[], Awaitable[None]],
    ) -> None:
        self.incarnation = secrets.token_hex(12)
        self.workspace = ""
        self._replicas = replicas
        self._sync, self._home = replicas.tree, replicas.home
        self._commands = commands
        self._projection = projection
        self._mount_point = mount_point
        self._stop = stop
        self._evict = evict
        self._serving = trio.Lock()
        self._current: trio.CancelScope | None = None

    async def serve(self, socket: Socket) -> None:
        reason = ""
        try:
            with trio.fail_after(_HANDSHAKE_WAIT):
                hello = codec.decode_from_host(await socket.recv())
            if not isinstance(hello, m.Hello):
                raise ProtocolError(f"expected a hello, and got {type(hello).__name__}")
            version = choose_version(hello.versions)
            await self._make_way_for(hello.workspace)
            if self._current:
                self._current.cancel()
            with trio.CancelScope() as self._current:
                async with self._serving:
                    resumes = await self._greet(socket, hello, version)
                    await self._converse(socket, *resumes, hello.frame_size)
            # The newer hello may be a late one, from a connection that its host has given up.
            with trio.move_on_after(_FAREWELL_WAIT):
                await self._sync.uplink.connected()
                reason = "another connection to this daemon has taken over"
        except* (ProtocolError, _RefusedError) as errors:
            reason = str(errors.exceptions[0])
        except* (ConnectionClosed, trio.TooSlowError):
            pass
        if reason:
            log.warning("closing a connection: %s", reason)
            with trio.move_on_after(_FAREWELL_WAIT), contextlib.suppress(ConnectionClosed):
                await socket.send(codec.encode(m.Refusal(reason[: limits.MAX_TEXT])))

    async def _make_way_for(self, workspace: str) -> None:
        if self.workspace in ("", workspace):
            return
        self._check_free()
        if self._current:
            self._current.cancel()  # A handshake that was never finished.
        async with self._serving:
            self._check_free()
            await self._check_saved()
            await self._evict()  # What the last workspace left running must not see the next.
            await self._check_saved()
            await self._home.erase()

    def _check_free(self) -> None:
        if self._sync.uplink.peer:
            raise self._busy("is connected to")
        if self._commands.running():
            raise self._busy("is running commands for")

    async def _check_saved(self) -> None:
        if await self._replicas.find_unsaved():
            raise self._busy("has unsaved changes for")

    def _busy(self, how: str) -> _RefusedError:
        return _RefusedError(f"this daemon {how} another workspace, {self.workspace}")

    async def _greet(
        self, socket: Socket, hello: m.Hello, version: int
    ) -> tuple[m.Resume, m.Resume | None]:
        """Returns the host's answers for the tree and, if it keeps that, for the home."""
        sync = self._sync
        if hello.workspace != self.workspace:
            if self.workspace:  # Its last host must not count on what is forgotten here.
                self.incarnation = secrets.token_hex(12)
            self.workspace = hello.workspace
            sync.syncer.leave_history()
            self._commands.forget_all()

        def welcome(sync: Sync, projection: str, path: str) -> bytes:
            standing = *sync.syncer.position, sync.syncer.watched()
            return codec.encode(m.Welcome(version, self.incarnation, projection, path, *standing))

        with trio.fail_after(_HANDSHAKE_WAIT):
            await socket.send(welcome(sync, self._projection, self._mount_point))
            answer = codec.decode_from_host(await socket.recv())
            if not isinstance(answer, m.Home):
                resume = _resume_in(answer)
                self._home.suspend()
                return resume, None
            try:
                home = self._home.open()
            except OSError as error:
                problem = f"cannot keep a home in {self._home.path}: {error.strerror}"
                raise _RefusedError(f"{problem}; set COMPUTER_HOME") from None
            await socket.send(codec.encode(m.Home(welcome(home, "shim", self._home.path))))
            answer = codec.decode_from_host(await socket.recv())
            for_home = _resume_in(
                codec.decode_from_host(answer.frame) if isinstance(answer, m.Home) else answer
            )
            return _resume_in(codec.decode_from_host(await socket.recv())), for_home

    async def _converse(
        self,
        socket: Socket,
        resume: m.Resume,
        for_home: m.Resume | None,
        frame_size: int,
    ) -> None:
        try:
            with contextlib.ExitStack() as connections:
                peer = connections.enter_context(self._sync.connection(resume, frame_size))
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(peer.write_forever, socket.send)
                    home = None
                    if for_home:
                        sync = self._home.open()
                        home = (
                            sync,
                            connections.enter_context(sync.connection(for_home, frame_size)),
                        )
                        nursery.start_soon(home[1].write_forever, partial(_send_wrapped, peer))
                    await self._read(socket, peer, home, nursery)
        finally:
            self._commands.detach_all()

    async def _read(
        self, socket: Socket, peer: Peer, home: tuple[Sync, Peer] | None, nursery: trio.Nursery
    ) -> None:
        while True:
            match message := codec.decode_from_host(await socket.recv()):
                case m.Ping():
                    peer.send(m.Pong(message.id))
                case m.Start() | m.Attach() | m.Input() | m.Credit() | m.Signal() | m.Resize():
                    self._commands.handle(peer, message)
                case m.Listen() | m.Resolved():
                    try:
                        self._commands.network.hear(peer, message)
                    except OSError as error:
                        raise _RefusedError(f"cannot start the proxy: {error}") from None
                case m.Barrier():
                    nursery.start_soon(self._barrier, peer, message.id)
                case m.Survey():
                    nursery.start_soon(self._survey, peer, message.id)
                case m.Shutdown():
                    self._stop()
                case m.Refusal():
                    raise _RefusedError(f"the host refused: {message.reason}")
                case m.Hello() | m.Resume():
                    raise ProtocolError("got a second handshake")
                case m.Home() if home:
                    await _deliver(*home, codec.decode_from_host(message.frame))
                case _:
                    await _deliver(self._sync, peer, message)

    async def _barrier(self, peer: Peer, barrier_id: int) -> None:
        outcome = await self._replicas.barrier()
        await self._sync.visible()
        peer.send(m.Synced(barrier_id, outcome))

    async def _survey(self, peer: Peer, survey_id: int) -> None:
        peer.send(m.Activity(survey_id, await self._commands.survey()))


def _resume_in(message: m.FromHost) -> m.Resume:
    if isinstance(message, m.Refusal):
        raise _RefusedError(f"the host refused: {message.reason}")
    if not isinstance(message, m.Resume):
        raise ProtocolError(f"expected a resume, and got {type(message).__name__}")
    return message


async def _deliver(sync: Sync, peer: Peer, message: m.FromHost) -> None:
    match message:
        case m.Changes() | m.Partial() | m.Advance() | m.Rejection():
            sync.receive(peer, message)
        case m.Chunks():
            await sync.fetcher.receive(peer, message)
        case m.Trail():
            sync.trail.resume(peer, message.nodes)
        case m.Wanted():
            peer.answers.append(message.hashes)
        case _:
            raise ProtocolError(f"got an unexpected {type(message).__name__} for the home")
    sync.uplink.bell.ring()


async def _send_wrapped(peer: Peer, frame: bytes) -> None:
    await peer.drain()
    peer.send(m.Home(frame))
