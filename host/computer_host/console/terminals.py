"""A branch's programs and listening ports, and the shells that this console has added to them."""

import asyncio
import contextlib

from .. import BackendError, ComputerError, Workspace
from .._exec.machine.messages import Listener, Plan, Program
from .._exec.machine_runner import MachineRunner
from .._exec.programs import Programs
from .._exec.request import make_request

SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
ENVIRONMENT = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}


class Terminals:
    """The console's own shells outlive a page, and end with the console."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._own: set[str] = set()

    @property
    def programs(self) -> Programs:
        return self._ws._open_commands().programs()

    @property
    def machine(self) -> MachineRunner | None:
        """The first backend, if that is the branch's one machine. No other keeps programs."""
        first = self._ws._open_commands().runner(None) if self._ws.backends else None
        return first if isinstance(first, MachineRunner) and first.is_guest else None

    def is_own(self, program: Program) -> bool:
        return program.id in self._own

    async def running_own(self) -> list[Program]:
        found = await self.programs.all() if self._own else []
        return [each for each in found if self.is_own(each) and not each.ending]

    async def listening(self) -> list[Listener]:
        return await self.programs.listening() if self.machine else []

    async def start_shell(self, rows: int, columns: int) -> Program:
        if not self.machine:
            raise BackendError("this backend cannot keep a shell running")
        request = make_request(SHELL, cwd=None, env=ENVIRONMENT, terminal=(rows, columns))
        self._own.add(request.id)
        return await self.programs.start(request, Plan(stem="shell", is_tied=True))

    async def close(self) -> None:
        """The workspace may be the caller's, and stay open."""
        with contextlib.suppress(ComputerError):  # The machine has gone, and they with it.
            own = await self.running_own()
            stopping = (self.programs.stop(each.name) for each in own)
            await asyncio.gather(*stopping, return_exceptions=True)
