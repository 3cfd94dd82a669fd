"""What the routes share: parameters, streams, and showing bytes as text."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias
from urllib.parse import parse_qsl

from fastapi import Depends, Query, Request
from starlette.requests import HTTPConnection

from .. import Workspace
from .._files.encoding import detect
from ..assets.asset import describe
from .branches import OpenBranch
from .problems import EXPECTED, problem
from .responses import Stream, encode

PREVIEW_SIZE = 512 << 10

_LINES = "application/x-ndjson"
_PATH = "Absolute, or from /workspace. Percent-encode its bytes."

EVENTS: dict[int | str, dict[str, Any]] = {
    200: {"description": "One JSON object a line, as things happen", "content": {_LINES: {}}}
}

BYTES: dict[str, Any] = {"content": {"application/octet-stream": {}}}

Events: TypeAlias = AsyncGenerator[dict[str, Any], None]


async def _branch(
    connection: HTTPConnection,
    branch: Annotated[str | None, Query(description="By default, the one that is served.")] = None,
) -> OpenBranch:
    """`Branches.around` has opened it."""
    found: OpenBranch = connection.scope["branch"]
    return found


Open: TypeAlias = Annotated[OpenBranch, Depends(_branch)]


async def _workspace(branch: Open) -> Workspace:
    return branch.ws


def exact_query(request: Request) -> dict[str, str]:
    """The framework replaces bytes that are not UTF-8, so the query is read again."""
    query: str = request.scope["query_string"].decode(errors="surrogateescape")
    return dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))


async def _path(request: Request, path: Annotated[str, Query(description=_PATH)]) -> str:
    return exact_query(request)["path"]


async def _optional_path(
    request: Request, path: Annotated[str | None, Query(description=_PATH)] = None
) -> str | None:
    return None if path is None else await _path(request, path)


Ws: TypeAlias = Annotated[Workspace, Depends(_workspace)]
Path: TypeAlias = Annotated[str, Depends(_path)]
OptionalPath: TypeAlias = Annotated[str | None, Depends(_optional_path)]
At: TypeAlias = Annotated[str | None, Query(description="A revision or snapshot to read from.")]
Seen: TypeAlias = Annotated[
    int | None, Query(description="The revision that you saw it at. If it has changed since, 409.")
]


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


def download_headers(name: str, head: bytes) -> dict[str, str]:
    """As for a share link: what could run script is a download, and is sandboxed besides."""
    headers = describe(name, head, prefix="", lifetime=0).headers
    if headers["Content-Disposition"].startswith("attachment"):
        headers["Content-Security-Policy"] = (
            "sandbox; default-src 'none'; style-src 'unsafe-inline'"
        )
    else:  # A browser's own viewers do not work in a sandbox.
        headers["Content-Security-Policy"] = "script-src 'none'; frame-ancestors 'none'"
    return headers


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
