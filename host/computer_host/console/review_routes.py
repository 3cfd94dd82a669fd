"""Changes as a tree of files, each file's diff, and what an action would change."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from .. import Conflict, Workspace
from .._common.results import FileKind
from .._history.change_tree import Row
from .._history.review import Comparison, Located, Outcome
from .._history.subjects import from_root
from . import comparing
from .common import Open, OptionalPath, Path, exact_query
from .responses import Json

router = APIRouter(tags=["review"])

_MOST_LISTED = 200


@dataclass(frozen=True)
class Changes:
    """One folder's `rows`, from `offset` to `next_offset`, which is null after the last.

    `total` and `counts` are of the whole tree. `generated` more changes are left out of them, to
    what `generated_names` says.
    """

    rows: list[Row]
    next_offset: int | None
    total: int
    counts: dict[str, int]
    generated: int
    generated_names: str


@dataclass(frozen=True)
class Count:
    total: int | None
    generated: int | None


@dataclass(frozen=True)
class FileVersion:
    """`at` and `path` say where to download it. `format` is null if it is binary."""

    at: str
    path: str
    kind: FileKind
    size: int
    mode: int
    format: str | None


@dataclass(frozen=True)
class FileDiff:
    """`patch` is hunks, or null if a side is binary or over 4 MiB."""

    old: FileVersion | None
    new: FileVersion | None
    patch: str | None
    truncated: bool


@dataclass(frozen=True)
class Planned:
    kind: str
    path: str
    old_path: str | None


@dataclass(frozen=True)
class Plan:
    """Up to 200 of `total` changes, removals first, and up to 200 of `total_conflicts`."""

    changes: list[Planned]
    total: int
    generated: int
    generated_names: str
    conflicts: list[Conflict]
    total_conflicts: int


@dataclass(frozen=True)
class _Points:
    step: Annotated[int | None, Query(description="Any revision that the step made.")] = None
    since: Annotated[str | None, Query(description="A revision, snapshot or branch.")] = None
    to: Annotated[str | None, Query(description="By default, the newest revision.")] = None

    async def compare(self, branch: Open) -> Comparison:
        if self.step is not None and self.since is None and self.to is None:
            return await branch.review.compare(await branch.ws.step(self.step), None)
        if self.step is None and self.since is not None:
            return await branch.review.compare(self.since, self.to)
        raise HTTPException(400, "Give either `step`, or `since` with or without `to`.")


Points: TypeAlias = Annotated[_Points, Depends()]


@router.get("/changes", response_model=Changes)
async def list_changes(
    branch: Open,
    points: Points,
    request: Request,
    path: OptionalPath,
    only: Annotated[str | None, Query(description="A path, as it is named now.")] = None,
    generated: Annotated[bool, Query(description="List the generated changes instead.")] = False,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Json:
    """What a step changed, or what differs between two points, in the folder `path`.

    With `only`, it is what the step did to one file or folder, under the name that it had then.
    """
    if only is None:
        found = await points.compare(branch)
    elif points.step is None:
        raise HTTPException(400, "`only` needs a `step`.")
    else:
        step = await branch.ws.step(points.step)
        found = await branch.review.of_path(step, exact_query(request)["only"])
    return Json(_page(found, generated, from_root(path), offset))


@router.get("/changes/count", response_model=Count)
async def count_changes(branch: Open, step: int) -> Json:
    """How much a step changed. Both are null if that is over 100,000 files: ask for `changes`."""
    found = await branch.ws.step(step)
    if await branch.review.is_huge(found):
        return Json(Count(None, None))
    comparison = await branch.review.compare(found, None)
    return Json(Count(comparison.source.total, comparison.generated.total))


@router.get("/changes/file", response_model=list[FileDiff])
async def file_diff(branch: Open, points: Points, path: Path) -> Json:
    """One changed file. A step has several diffs of it if others wrote it in between."""
    diffs = []
    for pair in await branch.review.versions(await points.compare(branch), path):
        (old, before), (new, after) = [await _version(branch.ws, each) for each in pair]
        diffs.append(FileDiff(old, new, *await asyncio.to_thread(comparing.patch, before, after)))
    return Json(diffs)


@router.post("/undo/preview", response_model=Plan)
async def preview_undo(branch: Open, step: int | None = None) -> Json:
    """What `undo` would do now."""
    return Json(_plan(await branch.review.if_undone(step)))


@router.post("/restore/preview", response_model=Plan)
async def preview_restore(branch: Open, to: str, path: OptionalPath) -> Json:
    """What `restore` would do now."""
    return Json(_plan(await branch.review.if_restored(to, path)))


@router.post("/merge/preview", response_model=Plan)
async def preview_merge(branch: Open, name: str) -> Json:
    """What `merge` would do now."""
    return Json(_plan(await branch.review.if_merged(name)))


def _page(found: Comparison, generated: bool, path: bytes, offset: int) -> Changes:
    tree = found.generated if generated else found.source
    left_out = (0, "") if generated else (found.generated.total, found.generated_names)
    counts = {str(kind): count for kind, count in tree.counts.items()}
    return Changes(*tree.page(path, offset), tree.total, counts, *left_out)


async def _version(
    ws: Workspace, located: Located | None
) -> tuple[FileVersion | None, comparing.Content]:
    if located is None:
        return None, comparing.NOTHING
    view = ws.fs.at(located.at)
    found = await view.stat(located.path, follow_symlinks=False)
    content = await comparing.read(view, located.path)
    text_format = await asyncio.to_thread(content.format)
    return FileVersion(*located, found.kind, found.size, found.mode, text_format), content


def _plan(outcome: Outcome) -> Plan:
    found, conflicts = outcome
    listed = [Planned(*each) for each in found.source.first(_MOST_LISTED)]
    left_out = found.generated.total, found.generated_names
    return Plan(listed, found.source.total, *left_out, conflicts[:_MOST_LISTED], len(conflicts))
