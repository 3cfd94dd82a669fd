"""The timeline, diffs, undoing, restoring, snapshots and conflicts."""

import asyncio
import contextlib
import difflib
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query

from .. import Change, Conflict, Snapshot, Step, Undo, Workspace
from ..jobs import Jobs
from .common import PREVIEW_SIZE, OptionalPath, Preview, Ws, preview
from .responses import Json

router = APIRouter(tags=["history"])

_MOST_CHANGES = 500
_MOST_LINES_COMPARED = 3000  # difflib's time grows with the square of this.


@dataclass(frozen=True)
class Overview:
    name: str
    revision: int
    backends: list[str]
    conflicts: int
    running_jobs: int


@dataclass(frozen=True)
class Timeline:
    steps: list[Step]
    snapshots: list[Snapshot]


@dataclass(frozen=True)
class Diff:
    """The first 500 of `total` changes. If there are more, `patch` is null: ask for one path."""

    changes: list[Change]
    total: int
    patch: str | None
    truncated: bool


@dataclass(frozen=True)
class Restored:
    revision: int


@dataclass(frozen=True)
class Sides:
    """A side is null if it is not a file. `patch` leads from `current` to `other`."""

    conflict: Conflict
    current: Preview | None
    other: Preview | None
    patch: str | None


@router.get("/workspace", response_model=Overview)
async def overview(ws: Ws) -> Json:
    """The workspace at a glance."""
    running = sum(job.status == "running" for job in await Jobs(ws).list())
    backends = [backend.id for backend in ws.backends]
    conflicts = len(await ws.conflicts())
    return Json(Overview(ws.path.name, await ws.revision(), backends, conflicts, running))


@router.get("/history", response_model=Timeline)
async def history(ws: Ws, limit: int = 100, before: int | None = None) -> Json:
    """Steps, newest first. For the next page, pass the last one's `revision` as `before`."""
    return Json(Timeline(await ws.log(limit=limit, before=before), await ws.snapshots()))


@router.get("/diff", response_model=Diff)
async def diff(ws: Ws, since: str, path: OptionalPath, to: str | None = None) -> Json:
    """What changed between two revisions or snapshots, with a patch for reading."""
    return await _diff(ws, since, to, path)


@router.get("/steps/{revision}", response_model=Diff)
async def step_diff(ws: Ws, revision: int, path: OptionalPath) -> Json:
    """What the step that made a revision changed, without what others wrote meanwhile."""
    return await _diff(ws, await ws.step(revision), None, path)


@router.post("/undo", response_model=Undo)
async def undo(ws: Ws, step: int | None = None) -> Json:
    """Reverse the step that made a revision, by default the latest, and keep later work."""
    return Json(await ws.undo(step))


async def _diff(ws: Workspace, since: str | Step, to: str | None, path: str | None) -> Json:
    changes = await ws.diff(since, to, path=path)
    if len(changes) > _MOST_CHANGES:
        return Json(Diff(changes[:_MOST_CHANGES], len(changes), None, True))
    patch = await ws.patch(since, to, path=path, brief=True)
    text = patch[:PREVIEW_SIZE].decode(errors="surrogateescape")
    return Json(Diff(changes, len(changes), text, len(patch) > PREVIEW_SIZE))


@router.post("/restore", response_model=Restored)
async def restore(ws: Ws, to: str, path: OptionalPath) -> Json:
    """Put the tree, or one path, back as it was. This makes a revision, so it can be undone."""
    return Json(Restored(await ws.restore(to, path=path)))


@router.post("/snapshots", response_model=Snapshot)
async def snapshot(ws: Ws, name: str, at: str | None = None) -> Json:
    """Name a revision, by default the newest, and keep it."""
    return Json(await ws.snapshot(name, at=at))


@router.get("/conflicts", response_model=list[Conflict])
async def list_conflicts(ws: Ws) -> Json:
    """The versions that lost a merge and are not yet resolved."""
    return Json(await ws.conflicts())


@router.get("/conflicts/{number}", response_model=Sides)
async def show_conflict(ws: Ws, number: int) -> Json:
    """Both sides of a conflict."""
    conflict = await _conflict(ws, number)
    current = other = None
    if conflict.kind in ("content", "name"):
        other = preview(await ws.read_conflict(conflict), conflict.size)
        with contextlib.suppress(OSError):  # It may since have gone, or be a folder.
            data = await ws.fs.read_bytes(conflict.path, length=PREVIEW_SIZE)
            current = preview(data, (await ws.fs.stat(conflict.path)).size)
    patch = await asyncio.to_thread(_compare, current, other)
    return Json(Sides(conflict, current, other, patch))


@router.post("/conflicts/{number}/resolve", status_code=204)
async def resolve_conflict(
    ws: Ws,
    number: int,
    keep: Literal["current", "other"],
    revision: Annotated[int | None, Query(description="The conflict's, as you saw it.")] = None,
) -> None:
    """Leave the tree as it is and discard what lost, or put back what lost."""
    conflict = await _conflict(ws, number)
    if revision not in (None, conflict.revision):
        raise HTTPException(409, f"More was written to conflict {number}: look at it again.")
    await ws.resolve(conflict, keep)


async def _conflict(ws: Workspace, number: int) -> Conflict:
    for conflict in await ws.conflicts():
        if conflict.id == number:
            return conflict
    raise HTTPException(404, f"There is no conflict {number}; it may have been resolved.")


def _compare(current: Preview | None, other: Preview | None) -> str | None:
    sides = []
    for side in current, other:
        if side is None or side.text is None or side.truncated:
            return None
        sides.append(side.text.split("\n"))
    if max(map(len, sides)) > _MOST_LINES_COMPARED:
        return None
    return "\n".join(difflib.unified_diff(sides[0], sides[1], "current", "other", lineterm=""))
