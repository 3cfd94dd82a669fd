"""A shell on the workspace's machine, over a WebSocket.

Binary messages are the terminal's bytes, both ways. Text messages are JSON: `{"size": [rows,
columns]}` and `{"drawn": BYTES}` from the client, and one `exit` or `error` event from the server.
"""

import asyncio
import contextlib
import signal
from typing import Annotated, TypeAlias

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, ValidationError

from .. import Output, Process
from .._common.tasks import running
from .command_routes import exit_event, stop
from .common import Ws
from .guard import offered_protocols
from .problems import EXPECTED, problem
from .responses import encode

router = APIRouter()

_PROTOCOL = "terminal"
_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_ENVIRONMENT = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
_WINDOW = 128 << 10  # Output that is not yet drawn. A flood waits, so that Ctrl-C acts at once.
_MOST_WAITING = 256  # Messages of input that the shell has not read.

_Length: TypeAlias = Annotated[int, Field(ge=1, le=65_535)]


class _Control(BaseModel, extra="forbid"):
    size: tuple[_Length, _Length] | None = None
    drawn: int = Field(0, ge=0)


@router.websocket("/terminal")
async def terminal(
    socket: WebSocket, ws: Ws, rows: int = 24, columns: int = 80, backend: str | None = None
) -> None:
    await socket.accept(_PROTOCOL if _PROTOCOL in offered_protocols(socket) else None)
    link = _Link(socket)
    try:
        process = await ws.spawn(
            _SHELL,
            pty=True,
            size=(rows, columns),
            backend=backend,
            env=_ENVIRONMENT,
            on_output=link.show,
        )
        try:
            await link.carry(process)
        finally:
            await stop(process, signal.SIGHUP)  # As when a terminal's window is closed.
        last = exit_event(await process.wait())
    except EXPECTED as error:
        last = {"type": "error", "detail": problem(error)[1]}
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The client has gone.
        await socket.send_text(encode(last).decode())
        await socket.close()


class _Link:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._undrawn = 0
        self._has_room = asyncio.Event()
        self._is_open = True
        self._input: asyncio.Queue[bytes] = asyncio.Queue(_MOST_WAITING)

    async def show(self, output: Output) -> None:
        while self._is_open and self._undrawn >= _WINDOW:
            self._has_room.clear()
            await self._has_room.wait()
        if self._is_open:
            self._undrawn += len(output.data)
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # `_listen` hears of it.
                await self._socket.send_bytes(output.data)

    async def carry(self, process: Process) -> None:
        """Until the shell exits, or the client hangs up."""
        try:
            async with running(self._listen(process), self._type(process), process.wait()) as tasks:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._is_open = False
            self._has_room.set()
        for task in done:
            task.result()

    async def _listen(self, process: Process) -> None:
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

    async def _type(self, process: Process) -> None:
        while True:
            await process.write(await self._input.get())
