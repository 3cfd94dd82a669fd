"""Programs that last, as a caller sees them. The keeper's side is in `machine/supervisor.py`.

Only starting one joins the machine. So a terminal that lacks a secret's variable can still watch
and stop the program that uses it.
"""

import asyncio
import os
from collections.abc import Callable
from typing import TypeAlias

from msgspec.structs import replace

from computer_protocol import messages as m

from .._common.errors import BackendError, LinkDownError
from .._common.linux_numbers import signal_number
from .backend import Ending, Request, Runner
from .machine import messages as k
from .machine import outcomes
from .machine.connection import Connection, GuestCommand, ask_once
from .machine.guest import GuestRunner
from .machine.rendezvous import Address
from .output import OutputLog
from .request import check_terminal_size, start_message

OnChange: TypeAlias = Callable[[k.Program], None]

_LOST = Ending("lost", None)


class _View(GuestCommand):
    program: k.Program

    def __init__(
        self, connection: Connection, view_id: str, output: OutputLog, on_change: OnChange | None
    ) -> None:
        super().__init__(connection, view_id, None, output)
        self.connection = connection
        self._on_change = on_change

    def hear(self, message: m.Message) -> None:
        if not isinstance(message, k.Shown):
            return super().hear(message)
        self.program = message.program
        return self._on_change(self.program) if self._on_change else None


class Watch:
    """A view of a program. Its output goes to the log that it was given."""

    def __init__(
        self, address: Address, output: OutputLog, seen: "_View | outcomes.Outcome"
    ) -> None:
        self._address = address
        self._output = output
        self._seen = seen
        self._view = seen if isinstance(seen, _View) else None
        self._has_own_connection = False
        self._showing = asyncio.create_task(self._show())

    @property
    def program(self) -> k.Program:
        return self._seen.program

    async def write(self, data: bytes) -> None:
        if self._view:
            await self._view.answered.wait()
            await self._view.write(data, False)

    async def close_stdin(self) -> None:
        """Only a program that has its starter's pipes sees this."""
        if self._view:
            await self._view.answered.wait()
            await self._view.write(b"", True)

    async def resize(self, rows: int, columns: int) -> None:
        check_terminal_size(rows, columns)
        if self._view:
            await self._view.resize(rows, columns)

    async def signal(self, number: int) -> None:
        if self._view:
            await self._view.signal(signal_number(number))

    kill = signal  # As a `Process` has it.

    async def wait(self) -> k.Program:
        """Until it has ended, and all its output is shown. Its outcome is then forgotten."""
        await asyncio.shield(self._showing)
        outcomes.forget(self._address, self.program.id)
        return replace(self.program, ending=self.program.ending or _LOST)

    async def detach(self) -> None:
        """The program runs on."""
        self._showing.cancel()
        if view := self._view:
            view.connection.commands.pop(view.id, None)
            view.connection.wire.post(k.Unwatch(view.id))
            view.end()
            if self._has_own_connection:
                view.connection.close()
        await asyncio.gather(self._showing, return_exceptions=True)

    async def _show(self) -> None:
        if isinstance(self._seen, _View):
            await self._seen.drain()
        elif self._seen.lines:
            await self._output.add("stdout", self._seen.lines)


class Programs:
    """Those of one branch. With no `guest`, none can be started."""

    def __init__(self, address: Address, guest: Runner | None = None) -> None:
        self._address = address
        self._guest = guest

    async def start(self, request: Request, plan: k.Plan) -> k.Program:
        return await self._launch(request, plan, None)

    async def run(
        self, request: Request, plan: k.Plan, output: OutputLog, on_change: OnChange | None = None
    ) -> Watch:
        """Start it, and watch it from its first byte."""
        views: list[_View] = []

        def follow(connection: Connection) -> _View:
            views.append(_View(connection, request.id, output, on_change))
            return views[-1]

        await self._launch(request, plan, follow)
        return Watch(self._address, output, views[-1])

    async def watch(
        self,
        name: str,
        output: OutputLog,
        size: tuple[int, int] | None = None,
        on_change: OnChange | None = None,
    ) -> Watch:
        """A terminal gives its `size`, and is first sent a drawing. Others are sent lines."""
        if size:
            check_terminal_size(*size)
        if connection := await self._connect():
            view = _View(connection, os.urandom(12).hex(), output, on_change)
            connection.commands[view.id] = view
            try:
                answer = await connection.ask(lambda number: k.Watch(number, view.id, name, size))
                if answer.programs:
                    watch = Watch(self._address, output, view)
                    watch._has_own_connection, connection = True, None
                    return watch
            except LinkDownError:
                pass
            finally:
                if connection:
                    connection.close()
        return Watch(self._address, output, await self._outcome(name))

    async def all(self) -> list[k.Program]:
        """Those that are running, and those whose end nobody has seen. The oldest comes first."""
        running, ended = await self._survey()
        return sorted([*running, *(each.program for each in ended)], key=lambda each: each.since)

    async def listening(self) -> list[k.Listener]:
        answer = await ask_once(self._address, k.Listeners)
        return list(answer.listeners) if answer else []

    async def stop(self, name: str) -> k.Program:
        """Of one that has ended already, this only forgets the outcome."""
        answer = await ask_once(self._address, lambda number: k.End(number, name))
        program = answer.programs[0] if answer and answer.programs else None
        program = program or (await self._outcome(name)).program
        outcomes.forget(self._address, program.id)
        return program

    async def forward(
        self, ports: tuple[tuple[int, int], ...], on_open: Callable[[int, int], None]
    ) -> bool:
        """Until this is cancelled, or the machine stops. False if none is running."""
        if not (connection := await self._connect()):
            return False
        try:
            for pair in (await connection.ask(lambda number: k.Open(number, ports))).ports:
                on_open(*pair)
            await connection.closed.wait()
        except LinkDownError:
            return False
        finally:
            connection.close()
        return True

    async def _connect(self) -> Connection | None:
        sock = self._address.connect()
        return await Connection(lambda _: None).greet(sock, self._address) if sock else None

    async def _launch(
        self, request: Request, plan: k.Plan, follow: Callable[[Connection], _View] | None
    ) -> k.Program:
        if not isinstance(self._guest, GuestRunner):
            raise BackendError("only a branch's own machine can keep a program running")
        start = replace(start_message(request), role="program")
        launch = k.Launch(0, start, request.summary, request.user, plan, bool(follow))
        try:
            return await self._guest.launch(launch, follow)
        except OSError as error:
            if error.filename == "":  # It is about the directory, which only we can spell.
                error.filename = request.cwd
            raise

    async def _survey(self) -> tuple[list[k.Program], list[outcomes.Outcome]]:
        # One with no ending is lost only if it was there both before and after the keeper's answer.
        before = {each.program.id for each in outcomes.read(self._address)}
        answer = await ask_once(self._address, k.Programs)
        running = {each.id: each for each in answer.programs} if answer else {}
        return list(running.values()), [
            replace(each, program=replace(each.program, ending=each.program.ending or _LOST))
            for each in outcomes.read(self._address)
            if each.program.id not in running and (each.program.ending or each.program.id in before)
        ]

    async def _outcome(self, name: str) -> outcomes.Outcome:
        running, ended = await self._survey()
        for each in reversed(ended):
            if each.program.name == name:
                return each
        names = dict.fromkeys(each.name for each in [*running, *(each.program for each in ended)])
        known = f"There is: {', '.join(names)}" if names else "None is running"
        raise BackendError(f"there is no program named {name!r}. {known}")
