"""What the routes share: parameters, streams of events, and showing bytes as text."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias
from urllib.parse import parse_qsl

from fastapi import Depends, Query, Request

from .. import Workspace
from .._files.encoding import detect
from .problems import EXPECTED, problem
from .responses import Stream, encode

PREVIEW_SIZE = 512 << 10

_LINES = "application/x-ndjson"
_PATH = "Absolute, or from /workspace. Percent-encode its bytes."

EVENTS: dict[int | str, dict[str, Any]] = {
    200: {"description": "One JSON object a line, as things happen", "content": {_LINES: {}}}
}

Events: TypeAlias = AsyncGenerator[dict[str, Any], None]


async def _workspace(request: Request) -> Workspace:
    ws: Workspace = request.app.state.workspace
    return ws


async def _path(request: Request, path: Annotated[str, Query(description=_PATH)]) -> str:
    """The framework replaces bytes that are not UTF-8, so the query is read again."""
    query: str = request.scope["query_string"].decode(errors="surrogateescape")
    return dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))["path"]


async def _optional_path(
    request: Request, path: Annotated[str | None, Query(description=_PATH)] = None
) -> str | None:
    return None if path is None else await _path(request, path)


Ws: TypeAlias = Annotated[Workspace, Depends(_workspace)]
Path: TypeAlias = Annotated[str, Depends(_path)]
OptionalPath: TypeAlias = Annotated[str | None, Depends(_optional_path)]
At: TypeAlias = Annotated[str | None, Query(description="A revision or snapshot to read from.")]


def event_stream(events: Events) -> Stream:
    """An error that comes after the first event is the last event."""

    async def lines() -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(events):
            yield encode(await anext(events)) + b"\n"
            try:
                async for event in events:
                    yield encode(event) + b"\n"
            except EXPECTED as error:
                yield encode({"type": "error", "detail": problem(error)[1]}) + b"\n"

    return Stream(lines(), {"Content-Type": _LINES})


@dataclass(frozen=True)
class Preview:
    """The start of a file of `size` bytes. `text` and `encoding` are null if it is binary."""

    size: int
    text: str | None
    encoding: str | None
    truncated: bool


def preview(data: bytes, size: int) -> Preview:
    head, truncated = data[:PREVIEW_SIZE], size > PREVIEW_SIZE
    if (encoding := detect(head)) is None:
        return Preview(size, None, None, truncated)
    text = encoding.decoder().decode(head[len(encoding.bom) :], final=not truncated)
    return Preview(size, text, encoding.codec, truncated)
