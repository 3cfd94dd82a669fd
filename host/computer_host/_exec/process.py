"""A running command, as its caller sees it."""

import asyncio
from collections.abc import AsyncIterator

from .._common.linux_numbers import SIGKILL, signal_number
from .._common.options import typed
from .._common.results import ExecResult, Output
from .backend import Execution
from .output import OutputLog
from .request import check_terminal_size

_TYPED = "(typed in a terminal)"  # Never the keys themselves, which may be a password.


class Process:
    """A command that was started with `ws.spawn`, or picked up with `ws.attach`."""

    def __init__(
        self,
        exec_id: str,
        output: OutputLog,
        execution: Execution,
        result: "asyncio.Task[ExecResult]",
        is_terminal: bool,
    ) -> None:
        self.id = exec_id
        self._is_terminal = is_terminal
        self._output = output
        self._execution = execution
        self._result = result
        result.add_done_callback(self._finish)

    @property
    def running(self) -> bool:
        return not self._result.done()

    def events(self) -> AsyncIterator[Output]:
        """The output so far, then the rest as it comes. Each call is a reader of its own."""
        return self._output.follow()

    async def write(self, data: bytes | str, *, step: str | None = None) -> None:
        """Send input. Waits while the command is not reading, and drops it once it has ended.

        With `step`, what the command changes from now on is a new step of the log, of that name.
        An empty name makes that a background step. On a terminal, each line starts one.
        """
        data = data.encode() if isinstance(data, str) else bytes(data)
        if step is None and self._is_terminal and (b"\r" in data or b"\n" in data):
            step = _TYPED
        if step is not None:
            await self._execution.begin_step(typed(step, "step", str, "a string"))
        await self._execution.write(data, False)

    async def close_stdin(self) -> None:
        await self._execution.write(b"", True)

    async def resize(self, rows: int, columns: int) -> None:
        check_terminal_size(rows, columns)
        await self._execution.resize(rows, columns)

    async def kill(self, signal: int = SIGKILL) -> None:
        """Signal the command and the processes that it started."""
        if not 1 <= signal <= 64:
            raise ValueError(f"{signal} is not a signal number")
        if self.running:
            await self._execution.signal(signal_number(signal))

    async def wait(self) -> ExecResult:
        """The result, once the command has ended and what it wrote is stored."""
        return await asyncio.shield(self._result)

    def _finish(self, result: "asyncio.Task[ExecResult]") -> None:
        self._output.close()
        if not result.cancelled():
            result.exception()  # Nobody has to wait for a process.
