"""The timeline, diffs, undoing, restoring and snapshots."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Query

from .. import Change, Snapshot, Step, Undo, Workspace
from .._history import actions
from ..jobs import Jobs
from . import plans
from .common import PREVIEW_SIZE, OptionalPath, Seen, Ws
from .plans import Consent, Plan
from .responses import Json

router = APIRouter(tags=["history"])

_MOST_CHANGES = 500

_NamedAt: TypeAlias = Annotated[
    str | None,
    Query(description="A revision that has `path`. The file is then followed through renames."),
]


@dataclass(frozen=True)
class Overview:
    """`terminal` says whether the first backend can give one."""

    name: str
    revision: int
    backends: list[str]
    conflicts: int
    running_jobs: int
    branch: str
    branches: list[str]
    terminal: bool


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


@router.get("/workspace", response_model=Overview)
async def overview(ws: Ws) -> Json:
    """The workspace at a glance."""
    running = sum(job.status == "running" for job in await Jobs(ws).list())
    backends = [backend.id for backend in ws.backends]
    conflicts = len(await ws.conflicts())
    branches = ws.branch_name, [each.name for each in await ws.branches()]
    terminal = bool(ws.backends) and ws.backends[0].has_machine
    revision = await ws.revision()
    return Json(Overview(ws.path.name, revision, backends, conflicts, running, *branches, terminal))


@router.get("/history", response_model=Timeline)
async def history(
    ws: Ws, path: OptionalPath, limit: int = 100, before: int | None = None, search: str = ""
) -> Json:
    """Steps, newest first. For the next page, pass the last one's `revision` as `before`.

    `path` keeps those that changed it, and `search` those whose summary or servers hold its words.
    """
    steps = await ws.log(limit=limit, before=before, path=path, search=search)
    return Json(Timeline(steps, await ws.snapshots()))


@router.get("/history/{revision}", response_model=Step)
async def show_step(ws: Ws, revision: int) -> Json:
    """The step that made a revision."""
    return Json(await ws.step(revision))


@router.get("/diff", response_model=Diff)
async def diff(ws: Ws, since: str, path: OptionalPath, to: str | None = None) -> Json:
    """What changed between two revisions or snapshots, with a patch for reading."""
    return await _diff(ws, since, to, path)


@router.get("/steps/{revision}", response_model=Diff)
async def step_diff(ws: Ws, revision: int, path: OptionalPath) -> Json:
    """What the step that made a revision changed, without what others wrote meanwhile."""
    return await _diff(ws, await ws.step(revision), None, path)


@router.post("/undo", response_model=Undo)
async def undo(ws: Ws, consent: Consent, path: OptionalPath, step: int | None = None) -> Json:
    """Reverse the step that made a revision, by default the latest, or what it did to `path`."""
    return Json(await consent.run(actions.undoing(ws, step, path)))


@router.post("/undo/preview", response_model=Plan)
async def preview_undo(ws: Ws, path: OptionalPath, step: int | None = None) -> Json:
    """What `undo` would do now."""
    return await plans.preview(actions.undoing(ws, step, path))


async def _diff(ws: Workspace, since: str | Step, to: str | None, path: str | None) -> Json:
    changes = await ws.diff(since, to, path=path)
    if len(changes) > _MOST_CHANGES:
        return Json(Diff(changes[:_MOST_CHANGES], len(changes), None, True))
    patch = await ws.patch(since, to, path=path, brief=True)
    text = patch[:PREVIEW_SIZE].decode(errors="surrogateescape")
    return Json(Diff(changes, len(changes), text, len(patch) > PREVIEW_SIZE))


@router.post("/restore", response_model=Restored)
async def restore(
    ws: Ws, consent: Consent, to: str, path: OptionalPath, named_at: _NamedAt = None
) -> Json:
    """Put the tree, or one path, back as it was. This makes a revision, so it can be undone."""
    return Json(Restored(await consent.run(actions.restoring(ws, to, path, named_at))))


@router.post("/restore/preview", response_model=Plan)
async def preview_restore(ws: Ws, to: str, path: OptionalPath, named_at: _NamedAt = None) -> Json:
    """What `restore` would do now."""
    return await plans.preview(actions.restoring(ws, to, path, named_at))


@router.get("/snapshots", response_model=list[Snapshot])
async def list_snapshots(ws: Ws) -> Json:
    """Every snapshot, in order of revision."""
    return Json(await ws.snapshots())


@router.post("/snapshots", response_model=Snapshot)
async def snapshot(
    ws: Ws, name: str, at: str | None = None, replace: bool = False, revision: Seen = None
) -> Json:
    """Name a revision, by default the newest, and keep it. A name in use needs `replace`."""
    if replace and revision is not None:
        return Json(await actions.moving_snapshot(ws, name, revision, at).run())
    return Json(await ws.snapshot(name, at=at, replace=replace))


@router.delete("/snapshots", status_code=204)
async def delete_snapshot(ws: Ws, name: str, revision: Seen = None) -> None:
    """Forget a snapshot's name."""
    await actions.deleting_snapshot(ws, name, revision).run()
