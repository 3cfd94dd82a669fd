"""One branch's machine in a keeper, from its first caller to its last.

Theory of operation. The first guest's `Join` starts the machine, with that guest's spec. Later ones
must pass the `Roster`. When the last caller leaves, the machine stores its changes and stops,
unless `computer up` has kept it. A running program counts as a caller. If it cannot store them, it
has the only copy, so it stays up and tries again every few seconds.

Guests arrive at any moment, even as it stops. So whatever starts, stops or changes it holds
`_changing`, and a request that finds it stopped raises StoppedError and gets no answer. The last
word to each guest is `Stopped`, which tells it to take such requests to a new machine.

The store is slow to import, so that waits until the daemon has been launched.
"""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from computer_protocol import messages as m

from ..._common.errors import BackendError, ComputerError, StoreError, SyncError
from ..._common.tasks import Tasks
from ..backend import Ending
from ..channel import Channel
from ..daemon import DaemonSettings
from ..spec import Spec
from . import messages as k
from .rendezvous import Claim, ServedClaim
from .roster import Roster
from .visit import StoppedError, Visit

if TYPE_CHECKING:
    from ..daemon_runner import DaemonRunner
    from .supervisor import Supervisor
    from .workspace_file import WorkspaceFile

log = logging.getLogger("computer_host")

_LOOK_EVERY = 2.0
_FAREWELL = 10.0  # How long guests get to read their last results once the machine has stopped.


class Server:
    """`resolve` asks a spec's backend how to launch it, and raises if the spec is malformed."""

    _roster: Roster  # These two exist once `_runner` does.
    _file: "WorkspaceFile"

    def __init__(self, claim: Claim, resolve: Callable[[Spec], DaemonSettings]) -> None:
        self.address = claim.address
        self.visits: set[Visit] = set()
        self._accepting = Tasks()
        self._claim = ServedClaim(claim, lambda sock: self._accepting.spawn(self._accept(sock)))
        self._resolve = resolve
        self._runner: DaemonRunner | None = None
        self._supervisor: Supervisor | None = None
        self._serving = Tasks()
        self._since = time.time()
        self._holds_unstored = False
        self._first_has_asked = asyncio.Event()
        self._stopped = asyncio.Event()
        self._changing = asyncio.Lock()  # It is never held for the length of a command.

    async def serve(self, first: socket.socket) -> None:
        """`first` is the starter's connection. Nobody is accepted before it has had its answer."""
        await self._accept(first)
        await self._first_has_asked.wait()
        if not self._stopped.is_set():
            self._claim.listen()
        while not self._stopped.is_set():
            try:
                await asyncio.wait_for(self._stopped.wait(), _LOOK_EVERY)
            except TimeoutError:
                with contextlib.suppress(ComputerError, OSError, StoppedError):
                    await self._look_around()
        await asyncio.gather(*(visit.see_off(_FAREWELL) for visit in self.visits))

    async def stop(self, force: bool) -> None:
        async with self._changing:
            await self._stop(force)

    async def answer(self, visit: Visit, question: k.Question) -> k.Answer:
        number = question.id
        match question:
            case k.Join():
                return k.Answer(number, beyond=await self._join(visit, question))
            case k.Leave():
                await self.leave(visit)
            case k.Ready():
                await (await self.runner_for(visit)).ready()
                if visit.caller and visit.caller.role == "up":
                    self._roster.keep(visit)
            case m.Barrier():
                skipped = await (await self._running()).sync()
                await self._file.record_floors()
                return k.Answer(number, skipped=skipped)
            case m.Survey():
                return k.Answer(number, running=await (await self._running()).activity())
            case k.Describe():
                return k.Answer(number, facts=self._facts(await self._running()))
            case k.Amend():
                async with self._changing:
                    runner, objections = self._live_runner(), self._roster.amend(question)
                    await self._follow_roster(runner)
                await asyncio.gather(*self._serving, return_exceptions=True)
                if objections:
                    raise BackendError(objections[0])
            case k.Stop():
                try:
                    await self.stop(question.force)
                except SyncError as error:
                    advice = "The machine is still up. Fix that, or lose them with --force"
                    raise SyncError(f"{error}. {advice}") from None
            case k.Launch():
                return await self._supervising(await self.runner_for(visit)).answer(visit, question)
            case k.Watch() | k.End() | k.Programs() | k.Listeners() | k.Open():
                return await self._supervising(self._live_runner()).answer(visit, question)
        return k.Answer(number)

    async def runner_for(self, visit: Visit) -> "DaemonRunner":
        runner = await self._running()
        if visit.caller and self._roster.services():
            await self._supervising(runner).serve(self._roster.services)
            await self._running()  # It may have begun to stop meanwhile.
        if not visit.caller:
            raise BackendError("the workspace is closed")
        return runner

    def hold(self, key: object, name: str, like: Visit) -> None:
        """Keep the machine for a program, with all that this caller has asked for."""
        self._roster.add_program(key, name, like)

    async def release(self, key: object) -> None:
        async with self._changing:
            if self._runner and not self._stopped.is_set():
                await self._remove(key, self._runner)

    async def settle(self, command: Channel) -> Ending:
        """Wait for a command's end, and finish its result, as its guest may have no store."""
        from ..settle import settle

        store, ending = self._file.store, await command.wait()
        if self._stopped.is_set():
            return ending
        if ending.unsaved and not (self._file.is_in_place() and self._file.store is store):
            # The file has moved, and the changes may yet be stored in its new place.
            with contextlib.suppress(ComputerError, StoppedError):
                skipped = await (await self._running()).sync()
                ending = replace(ending, skipped=skipped, unsaved="")
        try:
            return await settle(self._file.store, command.id, command, ending)
        except StoreError:  # The machine stopped meanwhile, or the file has gone.
            return ending

    async def leave(self, visit: Visit) -> None:
        await visit.end_commands()
        if self._supervisor:
            await self._supervisor.see_off(visit)
        async with self._changing:
            was_caller, visit.caller = visit.caller, None
            if not (runner := self._runner):  # Its starter went away before it began.
                return await self._stop(force=True)
            if not was_caller or self._stopped.is_set():
                return None
            await self._remove(visit, runner)
            if self._stopped.is_set():
                return None
        try:
            await runner.sync()
        except SyncError:
            if runner.is_alive:  # Otherwise there is nothing left to save.
                raise

    def hear(self, visit: Visit, message: k.Advanced | k.Forwarding) -> None:
        if not (self._runner and visit.caller):
            return
        if isinstance(message, k.Advanced):
            self._file.store.announce(message.revision)
        elif message.is_on:
            self._runner.forwards_elsewhere.add(visit)
        else:
            self._runner.forwards_elsewhere.discard(visit)

    def tell(self, news: k.Advanced | k.Logged | k.Traced) -> None:
        """Callers can do without this, and it must not pile up for one that is suspended."""
        for visit in self.visits:
            is_wanted = visit.is_traced or not isinstance(news, k.Traced)
            if visit.hears_news and is_wanted and not visit.wire.is_backed_up:
                visit.wire.post(news)

    async def _remove(self, key: object, runner: "DaemonRunner") -> None:
        self._roster.remove(key)
        if not (self._roster.is_up or self._roster.callers):
            return await self._retire(runner)
        runner.forwards_elsewhere.discard(key)
        return await self._follow_roster(runner)

    def _supervising(self, runner: "DaemonRunner") -> "Supervisor":
        from .supervisor import Supervisor  # Late, as most machines run only commands.

        self._supervisor = self._supervisor or Supervisor(self, runner, self._file)
        return self._supervisor

    def _live_runner(self) -> "DaemonRunner":
        if self._stopped.is_set() or not self._runner:
            raise StoppedError
        return self._runner

    async def _running(self) -> "DaemonRunner":
        async with self._changing:
            runner = self._live_runner()
            await self._file.follow_move(runner.use_store)
            return runner

    async def _join(self, visit: Visit, join: k.Join) -> tuple[str, ...]:
        beyond: tuple[str, ...] = ()
        visit.hears_news, visit.is_traced = True, join.is_traced
        if self._runner and join.spec.mount != "auto" and self._roster.spec().mount == "auto":
            await (await self._running()).ready()  # Only the daemon knows what "auto" comes to.
        async with self._changing:
            if self._stopped.is_set():
                raise StoppedError
            try:
                settings = self._resolve(join.spec)
                if runner := self._runner:
                    beyond = self._roster.check(join.caller, settings.spec, runner.projection)
                else:
                    runner = self._runner = await self._open(settings, join)
            finally:
                if not self._runner:
                    await self._stop(force=True)
                self._first_has_asked.set()
            visit.caller = join.caller
            self._roster.add(visit, join.caller, join.spec)
            await self._follow_roster(runner)
            visit.wire.post(k.Offering.of(runner.settings.spec))
        return beyond

    async def _open(self, settings: DaemonSettings, join: k.Join) -> "DaemonRunner":
        async with contextlib.AsyncExitStack() as on_error:
            daemon = None
            # The daemon starts while we import the store. But a bind may show the workspace's side
            # files, and only those that exist at the launch can be masked, so then it must wait.
            if join.is_eager and not settings.spec.binds:
                daemon = await settings.launch(settings.spec, self.address)
                on_error.push_async_callback(daemon.stop)
            from ..daemon_runner import DaemonRunner
            from .workspace_file import WorkspaceFile

            self._file = WorkspaceFile(self.address, settings.spec)
            await self._file.open()
            on_error.pop_all()
        self._file.store.listeners.append(lambda revision: self.tell(k.Advanced(revision)))
        self._roster = Roster(settings.spec, join.caller, self.address.branch)
        return DaemonRunner(settings, self._file.store, daemon)

    async def _follow_roster(self, runner: "DaemonRunner") -> None:
        """Give the machine the hosts, secrets and services that its callers now hold."""
        if (spec := self._roster.spec()) != runner.settings.spec:
            has_other_services = spec.services != runner.settings.spec.services
            await runner.amend(self._resolve(spec))
            if has_other_services and runner.is_alive:
                self._serving.spawn(self._supervising(runner).serve(self._roster.services))
            for visit in self.visits:
                if visit.caller:
                    visit.wire.post(k.Offering.of(runner.settings.spec))

    def _facts(self, runner: "DaemonRunner") -> k.Facts:
        commands = runner.session.commands.values() if runner.session else ()
        programs = self._supervisor.programs.values() if self._supervisor else ()
        theirs = {each.facts().id for each in programs}
        return k.Facts(
            self._roster.starter,
            [each for each in self._roster.callers if not each.program],
            self._roster.is_up,
            self._holds_unstored,
            os.getpid(),
            runner.session.daemon.pid if runner.session else None,
            self._since,
            self._roster.spec().flags(),
            runner.projection,
            [each.cause.summary for each in commands if not (each.is_tunnel or each.id in theirs)],
        )

    async def _look_around(self) -> None:
        async with self._changing:
            runner = self._live_runner()
            await self._file.follow_move(runner.use_store)
            # Once the file has been renamed or removed, no call could find the machine to stop it.
            is_called = any(not each.program for each in self._roster.callers)
            is_kept = self._roster.is_up or self._roster.callers
            if not (is_called or (is_kept and self._file.is_in_place())):
                return await self._retire(runner)
            self._claim.mend()
        return await self._file.record_floors()

    async def _retire(self, runner: "DaemonRunner") -> None:
        """Stop, as nobody needs the machine, unless it has the only copy of somebody's work."""
        await self._file.follow_move(runner.use_store)
        try:
            await self._stop(force=False, is_last_chance=not self._file.is_in_place())
        except SyncError as error:
            if self._stopped.is_set():
                raise
            self._holds_unstored = True
            raise SyncError(
                f"{error}. The machine keeps them, and stays up until it has stored them. "
                "`computer down --force` gives them up"
            ) from None

    async def _stop(self, force: bool, is_last_chance: bool = False) -> None:
        """If some changes cannot be stored, that is logged with `force`, and otherwise raised.

        The machine then runs on, unless it is forced, or has no file left to store them in.
        """
        if self._stopped.is_set():
            return
        if self._runner and self._supervisor and self._supervisor.programs:
            if not (force or is_last_chance) and self._runner.is_alive:
                await self._runner.sync()  # If the machine has to stay, so do they.
            await self._supervisor.stop_all()
        if self._runner and not (force or is_last_chance):
            await self._runner.stop(keep_unstored=True)
        try:
            if self._runner:
                try:
                    await self._runner.close(wait_for_room=False)
                except SyncError as error:
                    if not force:
                        raise
                    log.warning("%s", error)
                finally:
                    await asyncio.gather(*(each.finish_commands(1.0) for each in self.visits))
                    if self._supervisor:
                        await self._supervisor.finish(1.0)
                    await self._file.store.close()
        finally:
            self._claim.release()
            self._first_has_asked.set()
            self._stopped.set()

    async def _accept(self, sock: socket.socket) -> None:
        visit = Visit(self)
        await visit.wire.open(sock)
        if self._stopped.is_set():
            visit.wire.close()
        else:
            self.visits.add(visit)
