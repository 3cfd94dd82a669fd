"""Decides where a `computer` call's commands run: on a machine that it joins, owns or has alone.

A call joins when its backend options are the owner's, or when it names none and the owner is
`computer up`. So nobody gains a network by accident. A call that lasts becomes the owner if there
is none, also when the last one ends under it.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._common.errors import BackendError
from .._common.results import Skipped
from .._exec.backend import Backend, MachineExecution, MachineRunner, Request, Runner
from .._exec.daemon_runner import DaemonRunner
from .._exec.process import OutputLog
from .._store.store import Store
from .._workspace import Workspace
from ..backends.daemon import DaemonBackend
from ..fs.filesystem import FileSystem
from .channel import Options, process_name
from .guest import Guest, NoOwnerError, find_machine
from .owner import Owner
from .rendezvous import Rendezvous

T = TypeVar("T")

_ELECTION_WAIT = 20.0  # For an owner that is starting or stopping.


class SharedBackend(Backend):
    """`backend` is what `options` describe, and `name` the subcommand. It serves one workspace."""

    has_machine = True
    runner: "SharedRunner"

    def __init__(
        self,
        backend: DaemonBackend,
        options: Options,
        *,
        name: str,
        can_own: bool,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(id=backend.id, description=backend.description)
        self.is_offline = backend.is_offline
        self.backend = backend
        self.options = options
        self.name = name
        self.can_own = can_own
        self.warn = warn

    def _for_branch(self) -> Backend:
        """That one is closed when idle, so no other call may come to depend on its machine."""
        return SharedBackend(
            self.backend, self.options, name=self.name, can_own=False, warn=self.warn
        )

    def create_runner(self, store: Store, fs: FileSystem) -> Runner:
        self.runner = SharedRunner(self, store, self.backend.create_runner(store, fs))
        return self.runner


class SharedRunner(MachineRunner):
    def __init__(self, call: SharedBackend, store: Store, local: DaemonRunner) -> None:
        super().__init__()
        self.owner: Owner | None = None
        self._call = call
        self._store = store
        self._local = local
        self._chosen: MachineRunner | None = None
        self._choosing = asyncio.Lock()
        self._claims = contextlib.ExitStack()
        self._announced = False
        self._last_incarnation = ""

    @property
    def incarnation(self) -> str:
        return self._last_incarnation

    async def choose(self) -> MachineRunner:
        """Join, own or go alone, unless that is decided. Starts no daemon."""
        async with self._choosing:
            if self._chosen is None:
                try:
                    self._chosen = await self._elect()
                except (BackendError, OSError) as error:
                    self._chosen = self._local
                    self._announce(f"{error}, so this call gets a sandbox of its own")
            return self._chosen

    async def ready(self) -> None:
        await self._on_machine(lambda runner: runner.ready())

    async def start(self, request: Request, output: OutputLog) -> MachineExecution:
        async def start(runner: MachineRunner) -> MachineExecution:
            execution = await runner.start(request, output)
            # A daemon's runner reports a restart once, and every caller must hear of it.
            execution.restarted = self._last_incarnation not in ("", runner.incarnation)
            self._last_incarnation = runner.incarnation
            return execution

        return await self._on_machine(start)

    async def connect(self, port: int, output: OutputLog) -> MachineExecution:
        return await self._on_machine(lambda runner: runner.connect(port, output))

    async def sync(self) -> tuple[Skipped, ...]:
        with contextlib.suppress(NoOwnerError):
            return await self._chosen.sync() if self._chosen else ()
        return ()

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push(self._claims)
            if self.owner:
                self.owner.stop_listening()
                stack.push_async_callback(self.owner.close)
            stack.push_async_callback(self._local.close)
            await self.close_forwards()
            if isinstance(self._chosen, Guest):
                await self._chosen.close()
            self._chosen = self._local  # Which refuses any later command.

    async def _on_machine(self, work: Callable[[MachineRunner], Awaitable[T]]) -> T:
        while True:
            if (runner := await self.choose()) is self._local:
                self._announce()
            try:
                return await work(runner)
            except NoOwnerError:
                if self._chosen is runner:
                    self._chosen = None

    async def _elect(self) -> MachineRunner:
        call, place = self._call, self._place()
        deadline = time.monotonic() + _ELECTION_WAIT
        while not (machine := await find_machine(place)):
            call.description, call.is_offline = call.backend.description, call.backend.is_offline
            if not call.can_own:
                return self._local
            try:
                self._claims.enter_context(place.own())
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise BackendError("the machine's owner does not answer") from None
                await asyncio.sleep(0.05)
            else:
                owner = Owner(place, self._store, self._local, call.name, call.options, call)
                await owner.listen()
                self.owner = owner
                return self._local
        if not machine.admits(call.options):
            raise BackendError(f"{machine.name} runs a machine with other options")
        call.description, call.is_offline = machine.description, machine.is_offline
        return Guest(place, machine, dependant=not call.can_own)

    def _announce(self, reason: str = "") -> None:
        """Tell other calls of this sandbox, and this call's user of theirs."""
        if self._announced:
            return
        self._announced = True
        with contextlib.suppress(OSError):
            name = process_name(self._call.name, os.getpid())
            if others := self._claims.enter_context(self._place().announce(name)):
                reason = reason or f"{others[0]} has another sandbox on this workspace"
        if reason:
            advice = "To share one machine, run `computer up` first, and give no options here"
            self._call.warn(f"{reason}. Locks and servers are not shared. {advice}")

    def _place(self) -> Rendezvous:
        return Rendezvous(self._store.path, self._store.workspace_id)


async def join_or_own(ws: Workspace) -> None:
    """Decide now, and not at the first command, so that other calls can join this one."""
    for backend in ws.backends:
        if isinstance(backend, SharedBackend):
            await backend.runner.choose()


async def outlast_dependants(ws: Workspace) -> None:
    """Keep the machine up for as long as `computer exec` calls are running on it."""
    for backend in ws.backends:
        if (
            isinstance(backend, SharedBackend)
            and (owner := backend.runner.owner)
            and owner.dependants
        ):
            backend.warn("waiting for other calls' commands on this machine; Ctrl-C ends them")
            await ws.sync()  # Whoever started us may lose patience, and kill us.
            while owner.dependants:
                await asyncio.wait(owner.dependants)
