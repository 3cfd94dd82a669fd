"""Listing, creating, merging and deleting branches."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from .. import Branch, Conflict
from .._history import actions
from . import plans
from .common import At, Seen, Ws
from .plans import Consent, Plan
from .responses import Json

router = APIRouter(tags=["branches"])


@dataclass(frozen=True)
class Merged:
    revision: int
    revision_before: int
    conflicts: tuple[Conflict, ...]


@router.get("/branches", response_model=list[Branch])
async def list_branches(ws: Ws) -> Json:
    """Every branch, oldest first."""
    return Json(await ws.branches())


@router.post("/branches", status_code=204)
async def create_branch(ws: Ws, name: str, at: At = None) -> None:
    """Start a branch from this one."""
    await ws.branch(name, at)


@router.delete("/branches", status_code=204)
async def delete_branch(ws: Ws, name: str, request: Request, revision: Seen = None) -> None:
    """Delete a branch that nobody has open. It can be restored until it is collected."""
    await request.app.state.branches.release(name)
    await actions.delete_branch(ws, name, revision)


@router.get("/branches/deleted", response_model=list[Branch])
async def list_deleted_branches(ws: Ws) -> Json:
    """The deleted branches that can still be restored."""
    return Json(await ws.deleted_branches())


@router.post("/branches/restore", status_code=204)
async def restore_branch(ws: Ws, name: str, new_name: str | None = None) -> None:
    """Bring back the branch of this name that was deleted last."""
    await ws.restore_branch(name, new_name=new_name)


@router.post("/merge", response_model=Merged)
async def merge(ws: Ws, consent: Consent, name: str) -> Json:
    """Bring the branch `name` into this one. Where they overlap, this one keeps its version."""
    done = await consent.run(actions.merging(ws, name))
    return Json(Merged(done.revision, done.revision_before, done.conflicts))


@router.post("/merge/preview", response_model=Plan)
async def preview_merge(ws: Ws, name: str) -> Json:
    """What `merge` would do now."""
    return await plans.preview(actions.merging(ws, name))
