"""Conflicts: both sides, who wrote each, and the choice between them."""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from .. import Conflict, RevisionError, Step, Workspace
from .._common.errors import RefusedError
from . import comparing
from .common import BYTES, Preview, Ws, download_headers, preview
from .comparing import Content
from .responses import Json, Stream

router = APIRouter(tags=["history"])

_BLOCK = 1 << 20

_Seen: TypeAlias = Annotated[int | None, Query(description="The conflict's, as you saw it.")]


@dataclass(frozen=True)
class Sides:
    """A side is null if it is not a file. `patch` leads from `current` to `other`.

    Each side's step is the one that wrote it, if that is known. `current` was read `at` a revision.
    """

    conflict: Conflict
    current: Preview | None
    other: Preview | None
    patch: str | None
    truncated: bool
    current_step: Step | None
    other_step: Step | None
    at: int


class Choice(BaseModel, extra="forbid"):
    hunks: list[int] = Field(description="Those of `patch` to take from `other`, counted from 0.")
    at: int = Field(description="As it came with the patch.")


@router.get("/conflicts", response_model=list[Conflict])
async def list_conflicts(ws: Ws) -> Json:
    """The versions that lost a merge and are not yet resolved."""
    return Json(await ws.conflicts())


@router.get("/conflicts/{number}", response_model=Sides)
async def show_conflict(ws: Ws, number: int) -> Json:
    """Both sides of a conflict."""
    conflict, at = await _conflict(ws, number), await ws.revision()
    current, other = await _contents(ws, conflict, at)
    patch, truncated = None, False
    if current and other:
        patch, truncated = await asyncio.to_thread(comparing.patch, current, other)
    ours, theirs = [preview(each.data, each.size) if each else None for each in (current, other)]
    patch = patch and f"--- current\n+++ other\n{patch}"
    return Json(Sides(conflict, ours, theirs, patch, truncated, *await _writers(ws, conflict), at))


@router.get(
    "/conflicts/{number}/content", response_class=Stream, status_code=200, responses={200: BYTES}
)
async def download_conflict(ws: Ws, number: int) -> Stream:
    """The bytes that lost."""
    conflict = await _conflict(ws, number)
    head = await ws.read_conflict(conflict, length=_BLOCK)

    async def blocks() -> AsyncGenerator[bytes, None]:
        yield head
        for offset in range(_BLOCK, conflict.size, _BLOCK):
            yield await ws.read_conflict(conflict, offset=offset, length=_BLOCK)

    headers = download_headers(posixpath.basename(conflict.path), head)
    return Stream(blocks(), headers | {"Content-Length": str(conflict.size)})


@router.post("/conflicts/{number}/resolve", status_code=204)
async def resolve_conflict(
    ws: Ws, number: int, keep: Literal["current", "other"], revision: _Seen = None
) -> None:
    """Leave the tree as it is and discard what lost, or put back what lost."""
    await ws.resolve(await _conflict(ws, number, revision), keep)


@router.post("/conflicts/{number}/combine", status_code=204)
async def combine_conflict(ws: Ws, number: int, body: Choice, revision: _Seen = None) -> None:
    """Take some of the other side's lines into the current file, and discard the rest."""
    conflict = await _conflict(ws, number, revision)
    current, other = await _contents(ws, conflict, body.at)
    seen = current and await ws.fs.at(body.at).stat(conflict.path, follow_symlinks=False)
    if not (current and other and seen and seen.kind == "file"):
        raise HTTPException(409, f"Conflict {number} is not between two files: keep one side.")
    combined = await asyncio.to_thread(comparing.combine, current, other, body.hunks)
    await ws.fs.write_bytes(conflict.path, combined, if_unchanged=seen)
    await ws.resolve(conflict, "current")


async def _conflict(ws: Workspace, number: int, seen: int | None = None) -> Conflict:
    for conflict in await ws.conflicts():
        if conflict.id == number:
            if seen not in (None, conflict.revision):
                detail = f"More was written to conflict {number}: look at it again."
                raise HTTPException(409, detail)
            return conflict
    raise HTTPException(404, f"There is no conflict {number}; it may have been resolved.")


async def _contents(
    ws: Workspace, conflict: Conflict, at: int
) -> tuple[Content | None, Content | None]:
    current = other = None
    if conflict.kind in ("content", "name"):
        with contextlib.suppress(RefusedError):  # What lost may be a folder.
            data = await ws.read_conflict(conflict, length=comparing.LARGEST_COMPARED)
            other = Content(data, conflict.size)
    if conflict.kind in ("content", "name", "removal"):
        with contextlib.suppress(OSError):  # It may since have gone, or be a folder.
            current = await comparing.read(ws.fs.at(at), conflict.path)
    return current, other


async def _writers(ws: Workspace, conflict: Conflict) -> tuple[Step | None, Step | None]:
    """The steps that wrote the current side and the other."""
    try:
        latest = await ws.log(path=conflict.path, limit=1)
        arose = await ws.step(conflict.revision)
        until = await ws.log(path=conflict.path, limit=2, before=arose.revision + 1)
    except (OSError, RevisionError):  # It is in the home, or that history was collected.
        return None, None
    # If the command that met the conflict changed the file, it won, over the writer before it.
    won = arose.kind in ("command", "background") and until[:1] == [arose]
    return next(iter(latest), None), next(iter(until[1:]), None) if won else arose
