"""Serves one connection from the host: the handshake, then each message in order."""

import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable

import trio
from websockets.exceptions import ConnectionClosed

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.handshake import choose_version

from .exec.registry import Registry
from .folders import Folders
from .peer import Peer
from .replica.sync import Sync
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
        sync: Sync,
        folders: Folders,
        commands: Registry,
        projection: str,
        mount_point: str,
        stop: Callable[[], None],
        evict: Callable[[], Awaitable[None]],
    ) -> None:
        self.incarnation = secrets.token_hex(12)
        self.workspace = ""
        self._sync = sync
        self._folders = folders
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
                    resume = await self._greet(socket, hello, version)
                    await self._converse(socket, resume, hello.frame_size)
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
            try:
                await self._folders.hide_all()
            except OSError as error:
                raise self._busy(f"cannot remove ({error.strerror}) the home of") from None

    def _check_free(self) -> None:
        if self._sync.uplink.peer:
            raise self._busy("is connected to")
        if self._commands.running():
            raise self._busy("is running commands for")

    async def _check_saved(self) -> None:
        if await self._sync.find_unsaved():
            raise self._busy("has unsaved changes for")

    def _busy(self, how: str) -> _RefusedError:
        return _RefusedError(f"this daemon {how} another workspace, {self.workspace}")

    async def _greet(self, socket: Socket, hello: m.Hello, version: int) -> m.Resume:
        syncer = self._sync.syncer
        if hello.workspace != self.workspace:
            if self.workspace:  # Its last host must not count on what is forgotten here.
                self.incarnation = secrets.token_hex(12)
            self.workspace = hello.workspace
            syncer.leave_workspace()
            self._commands.forget_all()
        who = version, self.incarnation, self._projection, self._mount_point
        with trio.fail_after(_HANDSHAKE_WAIT):
            await socket.send(codec.encode(m.Welcome(*who, *syncer.position, syncer.watched())))
            resume = codec.decode_from_host(await socket.recv())
        if isinstance(resume, m.Refusal):
            raise _RefusedError(f"the host refused: {resume.reason}")
        if not isinstance(resume, m.Resume):
            raise ProtocolError(f"expected a resume, and got {type(resume).__name__}")
        self._folders.want(resume.folders)
        return resume

    async def _converse(self, socket: Socket, resume: m.Resume, frame_size: int) -> None:
        try:
            with self._sync.connection(resume, frame_size) as peer:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(peer.write_forever, socket.send)
                    await self._read(socket, peer, nursery)
        finally:
            self._commands.detach_all()

    async def _read(self, socket: Socket, peer: Peer, nursery: trio.Nursery) -> None:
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
                    nursery.start_soon(self._survey, peer, message)
                case m.Shutdown():
                    self._stop()
                case m.Refusal():
                    raise _RefusedError(f"the host refused: {message.reason}")
                case m.Hello() | m.Resume():
                    raise ProtocolError("got a second handshake")
                case _:
                    await self._sync.receive(peer, message)

    async def _barrier(self, peer: Peer, barrier_id: int) -> None:
        outcome = await self._sync.barrier()
        await self._sync.visible()
        peer.send(m.Synced(barrier_id, outcome))

    async def _survey(self, peer: Peer, survey: m.Survey) -> None:
        if survey.ports:
            peer.send(m.Activity(survey.id, [], await self._commands.listening()))
        else:
            peer.send(m.Activity(survey.id, await self._commands.survey()))
