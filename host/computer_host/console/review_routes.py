"""Changes as a tree of files, and each file's diff."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from .._common.results import FileKind
from .._history.change_tree import Row
from .._history.review import Comparison, Shown
from .._history.subjects import anywhere
from . import comparing
from .common import Open, OptionalPath, Path, exact_query
from .comparing import Content
from .responses import Json

router = APIRouter(tags=["review"])


@dataclass(frozen=True)
class Changes:
    """One folder's `rows`, from `offset` to `next_offset`, which is null after the last.

    `total` and `counts` are of the whole tree. `generated` more changes are left out of them, to
    what `generated_names` and `system` say, the home included. They lead from `before` to
    `after`, which are null for a merge that is not yet made.
    """

    rows: list[Row]
    next_offset: int | None
    total: int
    counts: dict[str, int]
    generated: int
    generated_names: str
    system: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Count:
    total: int | None
    generated: int | None
    system: str = ""


@dataclass(frozen=True)
class FileVersion:
    """`at` and `path` say where to download it, if a revision has it. A binary has no `format`."""

    at: str | None
    path: str
    kind: FileKind
    size: int
    mode: int
    format: str | None


@dataclass(frozen=True)
class FileDiff:
    """`patch` is hunks, or null if a side is binary or over 4 MiB.

    If each side ends all its lines one way, `format` has the difference, and `patch` does not.
    """

    old: FileVersion | None
    new: FileVersion | None
    patch: str | None
    truncated: bool
    endings_only: bool


@dataclass(frozen=True)
class _Points:
    step: Annotated[int | None, Query(description="Any revision that the step made.")] = None
    since: Annotated[str | None, Query(description="A revision, snapshot or branch.")] = None
    to: Annotated[str | None, Query(description="By default, the newest revision.")] = None
    merge: Annotated[str | None, Query(description="A branch: what merging it would bring.")] = None

    async def compare(self, branch: Open) -> Comparison:
        match self.step, self.since, self.to, self.merge:
            case int(step), None, None, None:
                return await branch.review.compare(await branch.ws.step(step), None)
            case None, str(since), _, None:
                return await branch.review.compare(since, self.to)
            case None, None, None, str(name):
                return await branch.review.if_merged(name)
        raise HTTPException(400, "Give either `step`, `merge`, or `since` with or without `to`.")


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
    tree = found.generated if generated else found.source
    counts = {str(kind): count for kind, count in tree.counts.items()}
    left_out = 0, "", ""
    if not generated:
        left_out = found.generated.total, found.generated_names, found.system
    before, after = await branch.review.ends(found) or (None, None)
    rows, next_offset = tree.page(anywhere(path), offset)
    return Json(Changes(rows, next_offset, tree.total, counts, *left_out, before, after))


@router.get("/kept", response_model=int)
async def first_kept(branch: Open, revision: int) -> Json:
    """That revision or, if it was collected, the next that is kept."""
    return Json(await branch.review.first_kept(revision))


@router.get("/changes/count", response_model=Count)
async def count_changes(branch: Open, step: int) -> Json:
    """How much a step changed. Both are null if that is over 100,000 files: ask for `changes`."""
    found = await branch.ws.step(step)
    if await branch.review.is_huge(found):
        return Json(Count(None, None))
    comparison = await branch.review.compare(found, None)
    return Json(Count(comparison.source.total, comparison.generated.total, comparison.system))


@router.get("/changes/file", response_model=list[FileDiff])
async def file_diff(branch: Open, points: Points, path: Path) -> Json:
    """One changed file. A step has several diffs of it if others wrote it in between."""
    found = await points.compare(branch)
    pairs = await branch.review.versions(found, path, comparing.LARGEST_COMPARED)
    return Json([await asyncio.to_thread(_file_diff, *pair) for pair in pairs])


def _file_diff(old: Shown | None, new: Shown | None) -> FileDiff:
    def version(of: Shown | None, content: Content) -> FileVersion | None:
        if of is None:
            return None
        return FileVersion(of.at, of.path, of.kind, of.size, of.mode, content.format())

    before, after = (
        Content(each.data, each.size) if each else Content(b"", 0) for each in (old, new)
    )
    return FileDiff(version(old, before), version(new, after), *comparing.patch(before, after))
