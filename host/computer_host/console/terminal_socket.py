"""A terminal on the workspace's machine, over a WebSocket.

Binary messages are the terminal's bytes, both ways. Text messages are JSON: `{"size": [rows,
columns]}` and `{"drawn": BYTES}` from the client. The server sends a `size` event when the
program's size changes, and last an `exit` or `error` event.
"""

import asyncio
import contextlib
import signal
from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, ValidationError

from .. import Output, Process, Workspace
from .._common.tasks import running
from .._exec.backend import Ending
from .._exec.machine.messages import Program
from .._exec.output import OutputLog
from .._exec.programs import Programs, Watch
from .command_routes import exit_event, stop
from .common import Open
from .guard import offered_protocols
from .problems import EXPECTED, problem
from .responses import encode
from .terminals import ENVIRONMENT, SHELL

router = APIRouter()

_PROTOCOL = "terminal"
_REPORTED = ("status", "exit_code", "conflicts", "skipped")
_WINDOW = 128 << 10  # Output that is not yet drawn. A flood waits, so that Ctrl-C acts at once.
_MOST_WAITING = 256  # Messages of input that the shell has not read.

_Length: TypeAlias = Annotated[int, Field(ge=1, le=65_535)]


class _Control(BaseModel, extra="forbid"):
    size: tuple[_Length, _Length] | None = None
    drawn: int = Field(0, ge=0)


@router.websocket("/terminal")
async def terminal(
    socket: WebSocket,
    branch: Open,
    name: str | None = None,
    rows: int = 24,
    columns: int = 80,
    backend: str | None = None,
) -> None:
    """Watches the program with this `name`. With none, it starts a shell that ends with it."""
    await socket.accept(_PROTOCOL if _PROTOCOL in offered_protocols(socket) else None)
    link, size = _Link(socket), (rows, columns)
    try:
        if name is None:
            last = await _run_shell(link, branch.ws, size, backend)
        else:
            last = await _watch(link, branch.terminals.programs, size, name)
    except EXPECTED as error:
        last = {"type": "error", "detail": problem(error)[1]}
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The client has gone.
        await socket.send_text(encode(last).decode())
        await socket.close()


async def _run_shell(
    link: "_Link", ws: Workspace, size: tuple[int, int], backend: str | None
) -> dict[str, Any]:
    process = await ws.spawn(
        SHELL, pty=True, size=size, backend=backend, env=ENVIRONMENT, on_output=link.show
    )
    try:
        await link.carry(process)
    finally:
        await stop(process, signal.SIGHUP)  # As when a terminal's window is closed.
    return exit_event(await process.wait())


async def _watch(
    link: "_Link", programs: Programs, size: tuple[int, int], name: str
) -> dict[str, Any]:
    watch = await programs.watch(name, OutputLog(0, link.show), size, link.notice)
    try:
        await link.carry(watch)
    finally:
        await watch.detach()
    # With no ending, either the client has gone and reads nothing, or the keeper has.
    ending = watch.program.ending or Ending("lost", None)
    facts = {field: getattr(ending, field) for field in _REPORTED}
    report = [*filter(None, [ending.unsaved]), *watch.program.report]
    return {"type": "exit", **facts, "report": report}


class _Link:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._undrawn = 0
        self._has_room = asyncio.Event()
        self._is_open = True
        self._input: asyncio.Queue[bytes] = asyncio.Queue(_MOST_WAITING)
        self._sizes: asyncio.Queue[tuple[int, int]] = asyncio.Queue()

    async def show(self, output: Output) -> None:
        while self._is_open and self._undrawn >= _WINDOW:
            self._has_room.clear()
            await self._has_room.wait()
        if self._is_open:
            self._undrawn += len(output.data)
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # `_listen` hears of it.
                await self._socket.send_bytes(output.data)

    def notice(self, program: Program) -> None:
        if program.size:
            self._sizes.put_nowait(program.size)

    async def carry(self, process: Process | Watch) -> None:
        """Until the program exits, or the client hangs up."""
        work = self._listen(process), self._type(process), self._tell_sizes(), process.wait()
        try:
            async with running(*work) as tasks:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._is_open = False
            self._has_room.set()
        for task in done:
            task.result()

    async def _listen(self, process: Process | Watch) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if (data := message.get("bytes")) is not None:
                # Waiting for room would leave `drawn` and a hang-up unread. A terminal, too, drops
                # what is typed while its buffer is full.
                with contextlib.suppress(asyncio.QueueFull):
                    self._input.put_nowait(data)
                continue
            try:
                control = _Control.model_validate_json(message["text"])
            except ValidationError:
                raise ValueError(
                    'Send input as bytes. Text must be {"size": [ROWS, COLUMNS]} or {"drawn": N}.'
                ) from None
            self._undrawn -= control.drawn
            self._has_room.set()
            if control.size:
                await process.resize(*control.size)

    async def _tell_sizes(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            while True:
                rows, columns = await self._sizes.get()
                await self._socket.send_json({"type": "size", "rows": rows, "columns": columns})

    async def _type(self, process: Process | Watch) -> None:
        while True:
            await process.write(await self._input.get())
