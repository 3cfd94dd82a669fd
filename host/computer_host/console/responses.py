"""JSON that keeps every file name, and streams that stop when their client goes."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from .._common.tasks import running


def encode(value: object) -> bytes:
    """As ASCII, so a name that is not UTF-8 comes through as os.fsdecode spells it."""

    def plain(item: Any) -> object:
        return item.isoformat() if isinstance(item, datetime) else dataclasses.asdict(item)

    return json.dumps(value, default=plain, separators=(",", ":")).encode()


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


async def refuse(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    """A WebSocket that is closed before it is accepted gets 403."""
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close", "code": 1008})
    return await response(scope, receive, send)


class Stream(Response):
    """Nothing is sent before the first piece, so an error until then gets its own status.

    When the client hangs up, the generator is cancelled once, and may await as it cleans up.
    """

    def __init__(self, pieces: AsyncGenerator[bytes, None], headers: Mapping[str, str]) -> None:
        self._pieces = pieces
        self.background = None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async with running(self._send(send), hang_up()) as tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()

    async def _send(self, send: Send) -> None:
        async with contextlib.aclosing(self._pieces) as pieces:
            piece: bytes | None = await anext(pieces, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while piece is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                await asyncio.sleep(0)  # If neither end ever waits, other requests would starve.
                piece = await anext(pieces, None)
        await send({"type": "http.response.body", "body": b""})
