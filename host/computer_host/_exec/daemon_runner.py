"""Runs commands on a daemon that this process talks to: it launches one, and replaces a dead one.

Theory of operation. There is at most one `Session`, and `_session` is the only way to get it. A
session mends its own link, and sets `error` only when the daemon has gone for good. The next call
then replaces it, and the next command's result says `restarted`.

Until a sync has ended, the daemon has the only copy of what commands wrote. So every way of letting
it go syncs first. If that fails because the host's disk is full, the daemon is kept until there is
room. A remote daemon is not ours: it is never stopped, and may hold changes from when we could not
reach it.
"""

import asyncio
import contextlib
import errno
import itertools
import logging
import os
from collections.abc import Iterator

from msgspec.structs import replace

from computer_protocol import messages as m

from .._common.errors import BackendError, ComputerError, NoRoomError, SyncError
from .._common.linux_numbers import DIRECTORY_ERRORS, ENOEXEC, ESHUTDOWN
from .._common.results import Skipped
from .._store.store import Store
from .._store.view import read_head
from .._sync.link import Link
from .backend import Ending
from .daemon import Daemon, DaemonSettings
from .daemon_command import DaemonCommand, skipped_in
from .machine_runner import MachineRunner
from .output import OutputLog
from .request import with_defaults
from .session import Session
from .spec import SystemState
from .system import check_backend, in_system, system_state

log = logging.getLogger("computer_host")

_SHUTDOWN_WAIT = 60.0
_ROOM_WAIT = 2.0
_MANY_FILES, _MANY_BYTES = 10_000, 100_000_000  # The shim takes about a second to write either.


class _Command(DaemonCommand):
    """A command that says on its stderr why it was lost."""

    session: Session | None = None

    async def wait(self) -> Ending:
        ending = await super().wait()
        if ending.status == "lost" and self.session and self.session.error:
            notice = f"computer: the command was lost, as {self.session.error}\n"
            await self._output.add("stderr", notice.encode(errors="replace"))
        return ending


class DaemonRunner(MachineRunner):
    """`launched` is a daemon that is already starting, and that the first command is to use."""

    def __init__(
        self, settings: DaemonSettings, store: Store, launched: Daemon | None = None
    ) -> None:
        super().__init__()
        self.forwards_elsewhere: set[object] = set()  # The guests that have a port open.
        self._launched = launched
        self._expected = settings.spec.system  # What `launched` was started for.
        self.session: Session | None = None
        self.settings = settings
        self._store = store
        self._replacing = asyncio.Lock()  # Held while `session` is made or let go.
        self._restarted = False
        self._given_up: m.Welcome | None = None  # Of a remote daemon that could not be reached.
        self._closed = False
        self._callers = 0  # These two tell `_stop_if_idle` of calls that are under way, or over.
        self._used = False
        self._idling: asyncio.Task[None] | None = None

    @property
    def incarnation(self) -> str:
        return self.session.welcome.incarnation if self.session and self.session.welcome else ""

    @property
    def is_alive(self) -> bool:
        return bool(self.session and not self.session.error)

    @property
    def projection(self) -> str:
        welcome = self.session.welcome if self.session and self.is_alive else None
        return welcome.projection if welcome else ""

    def use_store(self, store: Store) -> None:
        """The same workspace, opened again where it now lies."""
        self._store = store
        if self.session:
            self.session.use_store(store)

    async def amend(self, settings: DaemonSettings) -> None:
        """Take on other hosts and secrets at once. The rest must be as it was."""
        self.settings = settings
        async with self._replacing:
            if self.session and not self.session.error:
                await self.session.permit(settings.spec.access)

    async def ready(self) -> None:
        with self._in_use():
            if self.session and self.session.daemon.owned:  # It may have died unnoticed.
                with contextlib.suppress(BackendError):
                    await self.session.over_link(Link.catch_up)
            await self._session()

    async def daemon(self) -> Daemon:
        """The one that the next command will run in, once it is up."""
        await self._follow_system(await system_state(self._store))
        with self._in_use():
            session = await self._session()
            await session.link()
        return session.daemon

    async def run(
        self, start: m.Start, summary: str, output: OutputLog, user: str = ""
    ) -> DaemonCommand:
        if start.port:
            tunnel = DaemonCommand(start.id, start, summary, output)
            await self._send_to_daemon(tunnel, barrier=False)
            if tunnel.failure:
                raise BackendError(tunnel.failure.reason)
            return tunnel
        system, start = await in_system(
            self._store, with_defaults(start, self.settings.spec.env), user
        )
        await self._follow_system(system)
        while True:
            command = _Command(start.id, start, summary, output)
            command.session = await self._send_to_daemon(command)
            if not command.failure or command.failure.errno != ESHUTDOWN:
                break
            # The daemon is stopping, as when its pod is deleted. The next one gets the command.
            self._restarted |= command.restarted
            await command.session.outlive(command.link)
        if failure := command.failure:
            if code := DIRECTORY_ERRORS.get(failure.errno):
                raise OSError(code, failure.reason, "")
            if failure.errno == ENOEXEC:
                raise OSError(errno.ENOEXEC, failure.reason, os.fsdecode(start.argv[0]))
            raise BackendError(f"could not start the command: {failure.reason}")
        return command

    async def _follow_system(self, system: SystemState) -> None:
        """A machine has a system, or none, from its start. So if that changes, it needs another."""
        if not (self.session and self.is_alive) or self.session.system == system:
            return
        check_backend(self.settings.spec.kind, system)
        if running := [each.cause.summary for each in self.session.commands.values()]:
            change = "got a system" if system else "lost its system"
            raise BackendError(
                f"the workspace has {change}, so its machine must restart, and that is still "
                f"running {running[0][:200]!r}.\nFix: end that, or run `computer down`"
            )
        self._restarted = True
        await self.stop(keep_unstored=True, unless_system=system)

    async def _send_to_daemon(self, command: DaemonCommand, *, barrier: bool = True) -> Session:
        """Hand a command to the daemon: with `barrier`, once it has been sent every change."""

        async def begin(link: Link) -> None:
            if barrier:
                command.revision_before = await link.catch_up()
                command.restarted = self._restarted or session.restarts > 0
            await session.follow(command, link)
            if barrier:
                self._restarted, session.restarts = False, 0

        with self._in_use():
            session = await self._session()
            try:
                await session.over_link(begin)
            except BackendError:  # It was dead already, and so never heard of the command.
                if not session.daemon.owned:
                    raise
                session = await self._session()
                await session.over_link(begin)
        return session

    async def attach(self, exec_id: str, output: OutputLog) -> DaemonCommand | None:
        if self.session is None and not self.settings.spec.outlives_host:
            return None
        command = _Command(exec_id[:128], None, "an attached command", output)
        command.session = await self._send_to_daemon(command)
        return None if command.failure else command

    async def sync(self) -> tuple[Skipped, ...]:
        await self._rejoin()
        return await self._sync(self.session)

    async def activity(self) -> list[m.Running]:
        if self.session and self.is_alive:
            with contextlib.suppress(BackendError):  # It has gone, with all that it was running.
                return await self.session.over_link(Link.survey)
        return []

    async def listening(self) -> list[m.Listening]:
        if self.session and self.is_alive:
            with contextlib.suppress(BackendError):
                return await self.session.over_link(Link.listening)
        return []

    async def _rejoin(self) -> None:
        """A daemon that is not ours may have run on, and have changes, since it was given up."""
        if self._given_up or (
            self.session and self.session.error and self.settings.spec.outlives_host
        ):
            try:
                await self._session()
            except BackendError as error:
                raise SyncError(f"could not sync with {self.settings.id!r}: {error}") from error

    async def _sync(self, session: Session | None) -> tuple[Skipped, ...]:
        if session is None or session.error or session.welcome is None:
            return ()

        async def barrier(link: Link) -> tuple[Skipped, ...]:
            await link.catch_up()
            if (outcome := await link.barrier()).error:
                kind = NoRoomError if link.is_disk_full else SyncError
                raise kind(f"changes in {self.settings.id!r} are not stored: {outcome.error}")
            return skipped_in(outcome)

        try:
            return await session.over_link(barrier)
        except BackendError as error:
            raise SyncError(f"could not sync with {self.settings.id!r}: {error}") from error

    async def close(self, *, wait_for_room: bool = True) -> None:
        try:
            await self.close_forwards()
            await self._rejoin()
        except SyncError as error:
            log.warning("%s", error)  # What it has is stored when a host next reaches it.
        finally:
            self._closed = True
            try:
                if wait_for_room:
                    await self._stop_once_there_is_room()
            finally:
                if self._idling:
                    self._idling.cancel()
                await self.stop()

    async def _stop_once_there_is_room(self) -> None:
        """The daemon has the only copy of what a full disk refused, and would take it along."""
        for attempt in itertools.count():
            try:
                return await self.stop(keep_unstored=True)
            except NoRoomError as error:
                if not self.session:  # It was not ours, and so has been let go with them.
                    raise
                if not attempt:
                    log.warning("%s. Closing waits until there is room for them", error)
            await asyncio.sleep(_ROOM_WAIT)
        return None

    async def stop(
        self, *, keep_unstored: bool = False, unless_system: SystemState | None = None
    ) -> None:
        """Sync and let go of the daemon. The next command gets another.

        If the sync fails, that is raised. With `keep_unstored`, our own daemon then runs on.
        """
        async with self._replacing:
            if launched := self._launched:
                self._launched = None
                await launched.stop()
            if (session := self.session) is None or session.system == unless_system:
                return
            is_kept = False
            try:
                for each in await self._sync(session):
                    log.warning("%s was not stored: %s", each.path, each.reason)
            except SyncError as error:
                if not session.error:
                    is_kept = keep_unstored and session.daemon.owned
                    raise
                log.warning("%s", error)  # It has gone, so there is nothing left to save.
            finally:
                if not is_kept:
                    await self._let_go(session)

    async def _let_go(self, session: Session) -> None:
        self.session = None
        try:
            if session.daemon.owned:
                await session.shut_down(_SHUTDOWN_WAIT)
        finally:
            await session.close()

    async def _session(self) -> Session:
        """A session that has connected, with a new daemon if the last one died."""
        async with self._replacing:
            if self._closed:
                raise BackendError("the workspace is closed")
            if (dead := self.session) and dead.error:
                log.warning("replacing the daemon of %r: %s", self.settings.id, dead.error)
                self.session = None
                self._restarted |= dead.daemon.owned or dead.restarts > 0
                self._given_up = None if dead.daemon.owned else dead.welcome
                await dead.close()
            if self.session is None:
                settings = self.settings
                spec = replace(settings.spec, system=await system_state(self._store))
                launched, self._launched = self._launched, None
                if launched and bool(spec.system) != bool(self._expected):
                    await launched.stop()
                    launched = None
                check_backend(spec.kind, spec.system)
                daemon = launched or await settings.launch(spec, self._store)
                session = Session(daemon, self._store, settings.tuning, spec)
                try:
                    await session.link()
                except BaseException:
                    await session.close()
                    raise
                if self._given_up and session.welcome:
                    self._restarted |= self._given_up.incarnation != session.welcome.incarnation
                self.session, self._given_up = session, None
                idle = settings.spec.place.get("idle_timeout")
                if idle is not None and not self._idling:
                    self._idling = asyncio.create_task(self._stop_if_idle(idle))
                if daemon.owned and (spec.mount, self.projection) == ("auto", "shim"):
                    await self._explain_slow_start(daemon)
            return self.session

    async def _explain_slow_start(self, daemon: Daemon) -> None:
        head = await self._store.read(read_head)
        if head.files >= _MANY_FILES or head.bytes >= _MANY_BYTES:
            size = f"{head.files:,} files, {head.bytes / 1e6:,.0f} MB"
            line = "starting is slow without FUSE (%s to copy), as %s. Fix: %s"
            log.warning(line, size, *daemon.without_fuse())

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._callers += 1
        try:
            yield
        finally:
            self._callers, self._used = self._callers - 1, True

    async def _stop_if_idle(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        last_used, was_busy = loop.time(), False
        while True:
            await asyncio.sleep(max(0.05, timeout / 10))
            session = self.session
            forwards = self.forwards or self.forwards_elsewhere
            is_busy = bool(not session or session.commands or self._callers or forwards)
            if is_busy or was_busy or self._used:
                last_used, was_busy, self._used = loop.time(), is_busy, False
            elif loop.time() - last_used >= timeout:
                try:
                    await self.sync()  # If this fails, the daemon has the only copy of something.
                    if not (self._callers or self._used):
                        self._restarted = True
                        await self.stop()
                except ComputerError as error:
                    log.warning("could not stop %r, which is idle: %s", self.settings.id, error)
                    last_used = loop.time()
