"""One guest's command in the keeper. To the guest, this plays the daemon's part."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from computer_protocol import limits
from computer_protocol import messages as m

from ..._common.linux_numbers import SIGKILL
from ..._common.results import Stream
from ..._common.tasks import running
from ..backend import Ending, Execution
from ..output import OutputLog
from . import messages as k
from .wire import Wire


class Relay(OutputLog):
    """It passes output on and keeps none. A guest that reads slowly slows its own command down."""

    def __init__(self, exec_id: str, wire: Wire[Any], is_tunnel: bool) -> None:
        super().__init__(0)
        self.id = exec_id
        self.is_tunnel = is_tunnel
        self.execution: Execution | None = None
        self.task: asyncio.Task[None] | None = None
        self._wire = wire
        self._sent = self._credit = self._input_used = 0
        self._credited = asyncio.Event()
        self._is_read = True
        # Input waits while the command is not reading, and a signal must not wait behind it.
        self._input: asyncio.Queue[m.Input] = asyncio.Queue()
        self._controls: asyncio.Queue[m.Signal | m.Resize] = asyncio.Queue()

    def hear(self, message: m.Input | m.Credit | m.Signal | m.Resize) -> None:
        match message:
            case m.Input():
                self._input.put_nowait(message)
            case m.Credit():
                self._credit = max(self._credit, message.offset)
                self._credited.set()
            case m.Signal(number=number) if number == SIGKILL and not self.execution:
                if self.task:  # Its caller gave up while the daemon was starting.
                    self.task.cancel()
            case _:
                self._controls.put_nowait(message)

    def post(self, message: m.Message) -> None:
        self._wire.post(message)

    def discard_output(self) -> None:
        self._is_read = False
        self._credited.set()

    async def add(self, stream: Stream, data: bytes) -> None:
        while self._is_read and self._sent - self._credit >= limits.STREAM_WINDOW:
            self._credited.clear()
            await self._credited.wait()
        if self._is_read:
            self._wire.post(m.Output(self.id, self._sent, 1 if stream == "stdout" else 2, data))
        self._sent += len(data)

    def skip(self, size: int) -> None:
        self._sent += size
        self._credit += size  # The guest credits only what it was sent.

    async def serve(self, execution: Execution, wait: Callable[[], Awaitable[Ending]]) -> None:
        """Obey the guest until the command has ended, and tell it how that was."""
        self.execution = execution
        self._wire.post(m.Started(self.id, execution.revision_before, 0))
        try:
            async with running(self._feed(execution), self._control(execution)):
                ending = await wait()
                self._wire.post(k.Ended(self.id, self._sent, ending))
        except BaseException:
            execution.abandon()
            raise

    async def _feed(self, execution: Execution) -> None:
        while True:
            message = await self._input.get()
            with contextlib.suppress(ValueError):  # Its input was closed before it was attached to.
                await execution.write(message.data, message.last)
            self._input_used += len(message.data)
            if message.data:
                self._wire.post(m.Credit(self.id, self._input_used))

    async def _control(self, execution: Execution) -> None:
        while True:
            match await self._controls.get():
                case m.Signal(number=number):
                    await execution.signal(number)
                case m.Resize(terminal=terminal):
                    await execution.resize(terminal.rows, terminal.columns)
