"""One branch's machine in a keeper, from its first caller to its last."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import operator
import os
import shlex
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from computer_protocol import messages as m

from ..._common.errors import BackendError, ComputerError, StoreError, SyncError
from ..._network.access import Access
from ..backend import Ending, MachineExecution
from ..daemon import Daemon, DaemonSettings
from ..spec import Spec
from . import messages as k
from .admission import admit, clashes
from .rendezvous import Claim
from .visit import StoppedError, Visit

if TYPE_CHECKING:
    from ..._store.store import Store
    from ..daemon_runner import DaemonRunner

log = logging.getLogger("computer_host")

_LOOK_EVERY = 2.0
_FAREWELL = 10.0  # How long guests get to read their last results once the machine has stopped.


class Server:
    """`resolve` asks a spec's backend how to start it, and raises if the spec is malformed."""

    _spec: Spec  # What it was started with, but for hosts and secrets.
    _starter: k.Caller
    _store: "Store"
    _file: os.stat_result
    _settings: DaemonSettings  # For `_terms`.

    def __init__(self, claim: Claim, resolve: Callable[[Spec], DaemonSettings]) -> None:
        self.workspace_id = claim.address.workspace_id
        self.visits: set[Visit] = set()
        self._claim = claim
        self._address = claim.address
        self._resolve = resolve
        self._runner: DaemonRunner | None = None
        self._since = time.time()
        self._floors: list[int] = []
        # Hosts and secrets last while a caller that asked for them does, or if `up` has kept them.
        self._held: dict[Visit, Access] = {}
        self._kept: Access | None = None
        self._holds_unstored = False
        self._first_has_asked = asyncio.Event()
        self._stopped = asyncio.Event()
        # Held while the machine starts, stops or changes its terms, and never for a command.
        self._changing = asyncio.Lock()

    @property
    def _is_up(self) -> bool:
        return self._kept is not None

    async def serve(self, first: socket.socket) -> None:
        """`first` is the starter's connection. Nobody is accepted before it has had its answer."""
        await self._accept(first)
        await self._first_has_asked.wait()
        if not self._stopped.is_set():
            self._listen()
        while not self._stopped.is_set():
            try:
                await asyncio.wait_for(self._stopped.wait(), _LOOK_EVERY)
            except TimeoutError:
                with contextlib.suppress(ComputerError, OSError):
                    await self._look_around()
        await asyncio.gather(*map(self._see_off, self.visits))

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
                    self._kept = (self._kept or Access()) | self._held[visit]
            case m.Barrier():
                skipped = await (await self._running()).sync()
                await self._record_floors()
                return k.Answer(number, skipped=skipped)
            case m.Survey():
                return k.Answer(number, running=await (await self._running()).activity())
            case k.Describe():
                return k.Answer(number, facts=self._facts(await self._running()))
            case k.Amend():
                await self._amend(question)
            case k.Stop():
                try:
                    await self.stop(question.force)
                except SyncError as error:
                    advice = "The machine is still up. Fix that, or lose them with --force"
                    raise SyncError(f"{error}. {advice}") from None
        return k.Answer(number)

    async def runner_for(self, visit: Visit) -> "DaemonRunner":
        runner = await self._running()
        if not visit.caller:
            raise BackendError("the workspace is closed")
        return runner

    async def settle(self, exec_id: str, execution: MachineExecution) -> Ending:
        from ..settle import settle

        path, ending = self._address.path, await execution.wait()
        if self._stopped.is_set():
            return ending
        if ending.unsaved and (not self._has_file() or self._address.path != path):
            # The file has moved, and the changes may yet be stored in its new place.
            with contextlib.suppress(ComputerError, StoppedError):
                skipped = await (await self._running()).sync()
                ending = dataclasses.replace(ending, skipped=skipped, unsaved="")
        try:
            return await settle(self._store, exec_id, execution, ending)
        except StoreError:  # The machine stopped meanwhile, or the file has gone.
            return ending

    async def leave(self, visit: Visit) -> None:
        await visit.end_commands()
        async with self._changing:
            was_caller, visit.caller = visit.caller, None
            self._held.pop(visit, None)
            if not self._runner:  # Its starter went away, or was refused, before it began.
                await self._stop(force=True)
            if not (was_caller and self._runner) or self._stopped.is_set():
                return None
            if not (self._is_up or self._callers()):
                return await self._retire()
            self._runner.forwards_elsewhere.discard(visit)
            await self._apply_terms()
        try:
            await self._runner.sync()
        except SyncError:
            if self._runner.is_alive:  # Otherwise there is nothing left to save.
                raise

    def hear(self, visit: Visit, message: k.Advanced | k.Forwarding) -> None:
        if not (self._runner and visit.caller):
            return
        if isinstance(message, k.Advanced):
            self._store.announce(message.revision)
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

    async def _running(self) -> "DaemonRunner":
        async with self._changing:
            if self._stopped.is_set() or not self._runner:
                raise StoppedError
            await self._follow_move()
            return self._runner

    def _callers(self) -> list[k.Caller]:
        return [each.caller for each in self._held if each.caller]

    def _terms(self) -> Spec:
        parts = [self._kept or Access(), *self._held.values()]
        return replace(self._spec, access=functools.reduce(operator.or_, parts, self._spec.access))

    async def _join(self, visit: Visit, join: k.Join) -> tuple[str, ...]:
        beyond: tuple[str, ...] = ()
        visit.hears_news, visit.is_traced = True, join.is_traced
        if self._runner and join.spec.mount != "auto" and self._spec.mount == "auto":
            await (await self._running()).ready()  # Only the daemon knows what "auto" comes to.
        async with self._changing:
            if self._stopped.is_set():
                raise StoppedError
            try:
                settings = self._resolve(join.spec)
                if self._runner:
                    beyond = self._admit(join.caller, settings.spec)
                else:
                    await self._start(settings, join)
            except BaseException:
                if not self._runner:
                    await self._stop(force=True)
                raise
            finally:
                self._first_has_asked.set()
            visit.caller = join.caller
            # One that defers to `up` on another kind of machine has asked nothing of this one.
            self._held[visit] = join.spec.access if join.spec.kind == self._spec.kind else Access()
            await self._apply_terms()
            visit.wire.post(k.Offering.of(self._settings.spec))
        return beyond

    def _admit(self, caller: k.Caller, asked: Spec) -> tuple[str, ...]:
        assert self._runner
        machine = self._terms()
        if machine.mount == "auto" and self._runner.projection:
            machine = replace(machine, mount=self._runner.projection)
        verdict = admit(caller, asked, machine, self._callers(), self._kept)
        if verdict.differences:
            raise BackendError(self._refusal(verdict.differences))
        return verdict.beyond

    def _refusal(self, differences: tuple[str, ...]) -> str:
        users = ["`computer up`"] if self._is_up else []
        users += [str(each) for each in self._callers() if each.role != "up"]
        branch = self._address.branch
        program = "computer" if branch == "main" else f"computer -b {shlex.quote(branch)}"
        return (
            f"this branch already has a machine, for {' and '.join(users) or self._starter}, and "
            f"this call cannot join it: {'; '.join(differences)}.\n"
            f"Fix: save the options that every call should have with `computer config`, stop that "
            f"machine with `{program} down`, or work on a branch of your own (`computer branch`)"
        )

    async def _start(self, settings: DaemonSettings, join: k.Join) -> None:
        daemon = None
        # The daemon takes longer to start than the rest takes to import, so it goes first. A bind
        # may show the workspace's side files, and only those that exist by then can be masked.
        if join.is_eager and not settings.spec.binds:
            daemon = await settings.launch(settings.spec, self._address)
        try:
            await self._open_store(settings, daemon)
        except BaseException:
            if daemon:
                await daemon.stop()
            raise
        self._settings, self._starter = settings, join.caller
        self._spec = replace(settings.spec, access=Access(settings.spec.access.is_open))

    async def _open_store(self, settings: DaemonSettings, daemon: Daemon | None) -> None:
        from ..._store.store import Quota, Store
        from ..daemon_runner import DaemonRunner

        address, spec = self._address, settings.spec
        self._file = os.stat(address.path)
        store = Store(address.path, Quota.of(spec.max_bytes, spec.max_files), branch=address.branch)
        await store.open()
        try:
            if store.workspace_id != address.workspace_id:
                raise StoreError(f"{address.path} was replaced by another workspace")
            if not (address.remote or store.claim_machine()):
                raise BackendError(
                    "this branch already has a machine, which this call cannot reach: it is "
                    "another user's, or its program has a /tmp of its own.\n"
                    "Fix: stop that machine, or work on a branch of your own (`computer branch`)"
                )
        except BaseException:
            await store.close()
            raise
        store.listeners.append(lambda revision: self.tell(k.Advanced(revision)))
        self._store, self._runner = store, DaemonRunner(settings, store, daemon)

    async def _amend(self, amend: k.Amend) -> None:
        async with self._changing:
            if self._stopped.is_set():
                raise StoppedError
            terms = self._terms()
            objections = clashes(
                amend.access, replace(terms, access=terms.access.without(amend.dropped))
            )
            if terms.access | amend.access != terms.access:
                own = [each for each in self._callers() if not each.follows_settings]
                objections += [f"{each} has chosen what its commands may reach" for each in own]
            added = Access() if objections else amend.access
            for visit, held in self._held.items():
                if visit.caller and visit.caller.follows_settings:
                    self._held[visit] = held.without(amend.dropped) | added
            if self._kept is not None:
                self._kept = self._kept.without(amend.dropped) | added
            await self._apply_terms()
            granted = self._terms().access.grants()
            if remaining := [each for each in amend.dropped if each in granted]:
                objections.append(f"a program has asked for {' '.join(remaining)} itself")
            if objections:
                raise BackendError(objections[0])

    async def _apply_terms(self) -> None:
        assert self._runner
        if (terms := self._terms()) != self._settings.spec:
            self._settings = self._resolve(terms)
            await self._runner.amend(self._settings)
            for visit in self.visits:
                if visit.caller:
                    visit.wire.post(k.Offering.of(self._settings.spec))

    def _facts(self, runner: "DaemonRunner") -> k.Facts:
        commands = runner.session.commands.values() if runner.session else ()
        return k.Facts(
            self._starter,
            self._callers(),
            self._is_up,
            self._holds_unstored,
            os.getpid(),
            runner.session.daemon.pid if runner.session else None,
            self._since,
            self._terms().flags(),
            runner.projection,
            [each.cause.summary for each in commands],
        )

    async def _retire(self) -> None:
        """Stop, as nobody needs the machine, unless it has the only copy of somebody's work."""
        await self._follow_move()
        try:
            await self._stop(force=False, is_last_chance=not self._has_file())
        except SyncError as error:
            if self._stopped.is_set():
                raise
            self._holds_unstored = True
            raise SyncError(
                f"{error}. The machine keeps them, and stays up until it has stored them. "
                "`computer down --force` gives them up"
            ) from None

    async def _stop(self, force: bool, is_last_chance: bool = False) -> None:
        """Unless forced, raises SyncError and runs on if some changes cannot be stored."""
        if self._stopped.is_set():
            return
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
                    await self._store.close()
        finally:
            asyncio.get_running_loop().remove_reader(self._claim.listener)
            self._claim.release()
            self._first_has_asked.set()
            self._stopped.set()

    async def _look_around(self) -> None:
        async with self._changing:
            if self._stopped.is_set():
                return
            await self._follow_move()
            # Once the file has been renamed or removed, no call could find the machine to stop it.
            if not self._callers() and not (self._is_up and self._has_file()):
                await self._retire()
                return
            if not self._claim.is_intact():
                self._renew_claim()
        await self._record_floors()

    async def _follow_move(self) -> None:
        """A project's folder may be moved while its commands run, with the workspace file in it."""
        if self._has_file() or not (self._runner and (path := self._store.database.moved_whole())):
            return
        from ..._store.store import Store

        old, new = self._store, Store(path, self._store.quota, branch=self._address.branch)
        await new.open()
        new.listeners = old.listeners
        self._store, self._address = new, replace(self._address, path=path)
        self._runner.use_store(new)
        await old.close()  # That ends the daemon's link, and the next is to the new store.
        if not self._address.remote:
            new.claim_machine()

    def _renew_claim(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._claim.lock), os.stat(self._address.file("lock"))):
                os.unlink(self._address.file("lock"))
        if claim := self._address.claim():
            asyncio.get_running_loop().remove_reader(self._claim.listener)
            self._claim.close()
            self._claim = claim
            self._listen()

    async def _record_floors(self) -> None:
        """Other processes collect history, and know only the floors that are in the file."""
        if (floors := [each.floor for each in self._store.leases.values()]) != self._floors:
            with contextlib.suppress(StoreError):
                await self._store.renew_leases()
                self._floors = floors

    def _has_file(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(self._file, os.stat(self._address.path))
        return False

    def _listen(self) -> None:
        def accept() -> None:
            with contextlib.suppress(OSError):
                task = asyncio.create_task(self._accept(listener.accept()[0]))
                accepting.add(task)
                task.add_done_callback(accepting.discard)

        listener, accepting = self._claim.listener, set[asyncio.Task[None]]()
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, accept)

    async def _accept(self, sock: socket.socket) -> None:
        visit = Visit(self)
        await visit.wire.open(sock)
        if self._stopped.is_set():
            visit.wire.close()
        else:
            self.visits.add(visit)

    async def _see_off(self, visit: Visit) -> None:
        if visit.tasks:
            await asyncio.wait(visit.tasks, timeout=_FAREWELL)
        visit.wire.post(k.Stopped())
        # If we hung up first, a guest that is still sending would lose what it has not read yet.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(visit.gone.wait(), _FAREWELL)
        visit.wire.close()
