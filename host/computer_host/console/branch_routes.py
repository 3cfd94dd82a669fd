"""Listing, creating, merging and deleting branches."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from .. import Branch, Conflict
from .common import At, Ws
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
async def delete_branch(ws: Ws, name: str, request: Request) -> None:
    """Delete a branch that nobody has open, with its history."""
    await request.app.state.branches.release(name)
    await ws.delete_branch(name)


@router.post("/merge", response_model=Merged)
async def merge(ws: Ws, name: str) -> Json:
    """Bring the branch `name` into this one. Where they overlap, this one keeps its version."""
    done = await ws.merge(name)
    return Json(Merged(done.revision, done.revision_before, done.conflicts))
