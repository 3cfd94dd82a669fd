"""Running a command."""

import asyncio
import codecs
import contextlib
import signal
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from .. import ComputerError, ExecResult, Process
from .common import EVENTS, Events, Ws, event_stream
from .responses import Stream

router = APIRouter(tags=["commands"])

_GRACE = 3.0
_REPORTED = (
    *("status", "exit_code", "revision_before", "revision_after", "conflicts", "skipped"),
    *("restarted", "value", "requests"),
)


class Command(BaseModel, extra="forbid"):
    command: str | list[str] = Field(description="A bash command line, or an argv list.")
    cwd: str | None = None
    env: dict[str, str] | None = None
    stdin: str = ""
    timeout: float | None = Field(None, description="In seconds.")
    backend: str | None = None
    input: Any = Field(None, description="For the JavaScript backend.")


@router.post("/exec", response_class=Stream, status_code=200, responses=EVENTS)
async def run_command(ws: Ws, body: Command) -> Stream:
    """`started`, then `stdout` and `stderr` as they come, then `exit`. Hanging up stops it."""

    async def events() -> Events:
        process = await ws.spawn(**body.model_dump())
        try:
            yield {"type": "started", "id": process.id}
            decoder = codecs.getincrementaldecoder("utf-8")
            decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
            async for output in process.events():
                if output.dropped:
                    yield {"type": "dropped", "bytes": output.dropped}
                if text := decoders[output.stream].decode(output.data):
                    yield {"type": output.stream, "text": text}
            for stream, unfinished in decoders.items():
                if text := unfinished.decode(b"", final=True):
                    yield {"type": stream, "text": text}
            yield exit_event(await process.wait())
        finally:
            await stop(process, signal.SIGTERM)

    return event_stream(events())


def exit_event(result: ExecResult) -> dict[str, Any]:
    return {"type": "exit"} | {name: getattr(result, name) for name in _REPORTED}


async def stop(process: Process, first: int) -> None:
    """Give a command time to clean up, as git does its locks, and then kill it."""
    with contextlib.suppress(ComputerError):  # The backend has gone, and it with it.
        try:
            await process.kill(first)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _GRACE)
        finally:
            await process.kill()
