"""The runner for a branch's one machine. It joins at first use, and again after a machine ends."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from computer_protocol import messages as m
from computer_protocol.tree import Revision

from ..._common import tracing
from ..._common.errors import BackendError, ComputerError, LinkDownError, SyncError
from ..._common.results import Skipped
from ..machine_runner import MachineRunner
from ..output import OutputLog
from ..request import with_defaults
from ..spec import Spec, SystemState
from . import messages as k
from .connection import Connection, GuestCommand, ask_once, join
from .rendezvous import Address

if TYPE_CHECKING:
    from ..._store.store import Store

T = TypeVar("T")

log = logging.getLogger("computer_host")


class Terms(Struct, frozen=True):
    """What a call asks of the machine. `env` goes to its own commands alone."""

    address: Address
    caller: k.Caller
    spec: Spec
    env: dict[str, str]


def this_program() -> k.Caller:
    return k.Caller(os.path.basename(sys.argv[0]), os.getpid(), "program")


class GuestRunner(MachineRunner):
    """`terms` is called at each join, as the saved settings may have changed since the last.

    With no `store`, this process has not opened the workspace, and the keeper does all that needs
    it. `on_offering` hears what the machine can do, and `on_beyond` what it grants unasked.
    """

    is_guest = True

    def __init__(
        self,
        address: Address,
        terms: Callable[[], Awaitable[Terms]],
        store: "Store | None",
        on_beyond: Callable[[tuple[str, ...]], None] = lambda _: None,
        on_offering: Callable[[k.Offering], None] = lambda _: None,
    ) -> None:
        super().__init__()
        # The keeper launches a daemon before it opens the store, and must know what for.
        self.expected_system: SystemState = ""
        self._address = address
        self._terms = terms
        self._store = store
        self._on_offering = on_offering
        self._on_beyond = on_beyond
        self._connection: Connection | None = None
        self._joining = asyncio.Lock()
        self._env: dict[str, str] = {}
        self._incarnation = ""
        self._restarted = False
        self._closed = False
        self._heard = 0  # The newest revision that the keeper is known to have.
        if store:
            store.listeners.append(self._announce)

    @property
    def is_joined(self) -> bool:
        return bool(self._connection and self._connection.is_open)

    async def join(self, *, is_eager: bool = False) -> Connection:
        """Become a caller, which keeps the machine running. Unless `is_eager`, no daemon starts."""
        async with self._joining:
            if self._closed:
                raise BackendError("the workspace is closed")
            if self._connection and self._connection.is_open:
                return self._connection
            terms = await self._terms()
            caller, spec = replace(terms.caller, variables=tuple(terms.env)), terms.spec
            if self._store:
                from ..system import system_state

                max_bytes, max_files = self._store.quota.bounds()
                spec = replace(spec, max_bytes=max_bytes, max_files=max_files)
                self.expected_system = await system_state(self._store)
            spec = replace(spec, system=self.expected_system)
            self._connection, answer = await join(
                terms.address,
                lambda number: k.Join(number, caller, spec, is_eager, tracing.is_on()),
                self._hear,
            )
            self._env = spec.variables | terms.env
            self.forwards_changed()
            if answer.beyond:
                self._on_beyond(answer.beyond)
            return self._connection

    async def ready(self) -> None:
        await self._on_machine(lambda connection: connection.ask(k.Ready))

    async def run(
        self, start: m.Start, summary: str, output: OutputLog, user: str = ""
    ) -> GuestCommand:
        async def send(connection: Connection) -> GuestCommand:
            full = start if start.port else with_defaults(start, self._env)
            return await self._send_to_keeper(connection, k.Run(full, summary, user), full, output)

        return await self._on_machine(send)

    async def launch(
        self, launch: k.Launch, follow: Callable[[Connection], GuestCommand] | None
    ) -> k.Program:
        """Start a program. `follow` makes the command by which it is watched."""

        async def send(connection: Connection) -> k.Program:
            start = with_defaults(launch.start, self._env)
            if follow:
                connection.commands[start.id] = follow(connection)
            try:
                answer = await connection.ask(lambda n: replace(launch, id=n, start=start))
            except BaseException as error:
                connection.commands.pop(start.id, None)
                connection.wire.post(k.Unwatch(start.id))
                if isinstance(error, LinkDownError) and not connection.was_stopped:
                    raise BackendError(str(error)) from None  # It may have run.
                raise
            return answer.programs[0]

        return await self._on_machine(send)

    async def attach(self, exec_id: str, output: OutputLog) -> GuestCommand | None:
        if not (self.is_joined or await ask_once(self._address, k.Describe)):
            return None
        command = await self._on_machine(
            lambda connection: self._send_to_keeper(
                connection, m.Attach(exec_id[:128], 0), None, output
            )
        )
        return command if command.has_started else None

    async def sync(self) -> tuple[Skipped, ...]:
        if not (self._connection and self._connection.is_open):
            return await sync_machine(self._address)
        try:
            return (await self._connection.ask(m.Barrier)).skipped
        except LinkDownError as error:
            if self._connection.was_stopped:  # Stopping stored it all.
                return ()
            raise SyncError(f"could not sync: {error}") from None

    async def activity(self) -> list[m.Running]:
        return await survey_machine(self._address)

    async def close(self) -> None:
        await self.close_forwards()
        async with self._joining:
            self._closed = True
        if self._connection:
            await _leave(self._connection)

    def forwards_changed(self) -> None:
        if self._connection:
            self._connection.wire.post(k.Forwarding(bool(self.forwards)))

    async def _on_machine(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """`work` raises LinkDownError only if it is safe to do again, on the next machine."""
        while True:
            connection = await self.join(is_eager=True)
            try:
                value = await work(connection)
                connection.has_served = True
                return value
            except LinkDownError:
                connection.close()
            except BackendError:
                # It cannot start. Let go of it, so that the next try has the settings of its day.
                if not (connection.has_served or connection.commands):
                    self._connection = None
                    await _leave(connection)
                raise

    async def _send_to_keeper(
        self,
        connection: Connection,
        opening: k.Run | m.Attach,
        start: m.Start | None,
        output: OutputLog,
    ) -> GuestCommand:
        exec_id = opening.start.id if isinstance(opening, k.Run) else opening.id
        command = GuestCommand(connection, exec_id, start, output)
        await connection.wire.send(opening)
        connection.commands[exec_id] = command
        try:
            await command.answered.wait()
        except asyncio.CancelledError:
            command.abandon()
            raise
        if not command.has_started:
            # Only a keeper that stopped in order vouches that the command never began. If it
            # crashed, the command may have run, so it is reported lost and not run again.
            if command.last_word and command.last_word.failure:
                raise command.last_word.failure.error()
            if connection.was_stopped and not command.last_word:
                raise LinkDownError("the machine has stopped")
        elif not (start and start.port):
            command.restarted, self._restarted = self._restarted, False
        return command

    def _hear(self, message: k.Serving | k.Offering | k.Advanced) -> None:
        match message:
            case k.Serving():
                self._restarted |= self._incarnation not in ("", message.incarnation)
                self._incarnation = message.incarnation
            case k.Offering():
                self._on_offering(message)
            case k.Advanced() if self._store:
                self._heard = max(self._heard, message.revision)
                self._store.announce(message.revision)

    def _announce(self, revision: Revision) -> None:
        if self._connection and revision > self._heard:
            self._connection.wire.post(k.Advanced(revision))


async def _leave(connection: Connection) -> None:
    with contextlib.closing(connection), contextlib.suppress(LinkDownError):
        await connection.ask(k.Leave)


async def sync_machine(address: Address) -> tuple[Skipped, ...]:
    """For a call that has run no command, such as `computer snapshot`, and so has not joined."""
    try:
        answer = await ask_once(address, m.Barrier)
    except ComputerError as error:  # `computer gc` must still work when the disk is full.
        log.warning("the machine's latest changes may be missing: %s", error)
        return ()
    return answer.skipped if answer else ()


async def survey_machine(address: Address) -> list[m.Running]:
    return answer.running if (answer := await ask_once(address, m.Survey)) else []
