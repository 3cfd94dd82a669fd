"""Conflicts: both sides, who wrote each, and the choice between them."""

import asyncio
import contextlib
import os
import posixpath
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from .. import Conflict, RevisionError, Step, Workspace
from .._common.errors import RefusedError
from .._history import actions
from . import plans
from .combining import Combination, combine
from .common import BYTES, Preview, Seen, Ws, download_headers, preview
from .comparing import LARGEST_COMPARED, LONGEST_PATCH, Content
from .plans import Consent, Plan
from .responses import Json, Stream

router = APIRouter(tags=["history"])

_BLOCK = 1 << 20

_Keep: TypeAlias = Literal["current", "other"]


@dataclass(frozen=True)
class Sides:
    """A side is null if it is not a file, and `patch` is if the two cannot be combined by line.

    `patch` has a hunk for each place where both changed the same lines, from `current` to `other`.
    `bases` has what each was before, if that is known. `incoming` is a patch of what only the other
    side changed. Each side's step is the one that wrote it. `current` was read `at` a revision.
    """

    conflict: Conflict
    current: Preview | None
    other: Preview | None
    patch: str | None
    bases: list[str] | None
    incoming: str | None
    truncated: bool
    current_step: Step | None
    other_step: Step | None
    at: int


class Choice(BaseModel, extra="forbid"):
    hunks: list[int] = Field(description="Those of `patch` to take from `other`, counted from 0.")
    both: list[int] = Field([], description="Those in which `other`'s lines follow the current.")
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
    patch, bases, incoming, truncated = None, None, None, False
    if found := await _combination(ws, conflict, current, other):
        patch, incoming = await asyncio.to_thread(lambda: (found.overlaps(), found.incoming()))
        truncated = max(len(patch), len(incoming)) > LONGEST_PATCH
        patch = patch and f"--- current\n+++ other\n{patch[:LONGEST_PATCH]}"
        bases, incoming = found.bases, incoming[:LONGEST_PATCH]
    ours, theirs = [preview(each.data, each.size) if each else None for each in (current, other)]
    steps = await _writers(ws, conflict)
    return Json(Sides(conflict, ours, theirs, patch, bases, incoming, truncated, *steps, at))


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
    ws: Ws, consent: Consent, number: int, keep: _Keep, revision: Seen = None
) -> None:
    """Leave the tree as it is and discard what lost, or put back what lost."""
    await consent.run(actions.resolving(ws, await _conflict(ws, number, revision), keep))


@router.post("/conflicts/{number}/resolve/preview", response_model=Plan)
async def preview_resolution(ws: Ws, number: int, keep: _Keep, revision: Seen = None) -> Json:
    """What `resolve` would do now."""
    return await plans.preview(actions.resolving(ws, await _conflict(ws, number, revision), keep))


@router.post("/conflicts/{number}/combine", status_code=204)
async def combine_conflict(ws: Ws, number: int, body: Choice, revision: Seen = None) -> None:
    """Give the file both sides' edits, with the chosen lines where they overlap."""
    conflict = await _conflict(ws, number, revision)
    found = await _combination(ws, conflict, *await _contents(ws, conflict, body.at))
    if found is None:
        raise HTTPException(409, f"Conflict {number} cannot be combined by line: keep one side.")
    combined = await asyncio.to_thread(found.result, body.hunks, body.both)
    await actions.combining(ws, conflict, body.at, combined).run()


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
    if conflict.kind in ("content", "name", "database"):
        with contextlib.suppress(RefusedError):  # What lost may be a folder, or several files.
            data = await ws.read_conflict(conflict, length=LARGEST_COMPARED)
            other = Content(data, conflict.size)
    if other or conflict.kind in ("content", "name", "removal"):
        with contextlib.suppress(OSError):  # It may since have gone, or be a folder.
            view = ws.root.at(at)
            found = await view.stat(conflict.path, follow_symlinks=False)
            if found.kind == "symlink":
                data = os.fsencode(await view.readlink(conflict.path))
            else:
                data = await view.read_bytes(conflict.path, length=LARGEST_COMPARED)
            current = Content(data, found.size)
    return current, other


async def _combination(
    ws: Workspace, conflict: Conflict, current: Content | None, other: Content | None
) -> Combination | None:
    if not (current and other and await actions.is_between_files(ws, conflict)):
        return None
    base = None
    if conflict.base_size is not None:
        data = await ws.read_conflict(conflict, side="base", length=LARGEST_COMPARED)
        base = Content(data, conflict.base_size)
    return await asyncio.to_thread(combine, base, current, other)


async def _writers(ws: Workspace, conflict: Conflict) -> tuple[Step | None, Step | None]:
    """The steps that wrote the current side and the other."""
    try:
        latest = await ws.log(path=conflict.path, limit=1)
        arose = await ws.step(conflict.revision)
        until = await ws.log(path=conflict.path, limit=2, before=arose.revision + 1)
    except (OSError, RevisionError):  # It is in the home, or that history was collected.
        return None, None
    if conflict.kind in ("database", "repository", "generated", "system"):
        return None, arose  # It is many files, which no one path's log speaks for.
    # If the command that met the conflict changed the file, it won, over the writer before it.
    won = arose.kind in ("command", "background") and until[:1] == [arose]
    return next(iter(latest), None), next(iter(until[1:]), None) if won else arose
