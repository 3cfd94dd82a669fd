"""Files: list, read, write, share and watch them."""

import contextlib
import posixpath
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request

from .. import Stat, Workspace
from .._history import actions
from ..fs import FellBehindError, FileView, Transfer
from . import archives, plans
from .common import (
    BYTES,
    EVENTS,
    PREVIEW_SIZE,
    At,
    Events,
    OptionalPath,
    Path,
    Preview,
    Seen,
    Ws,
    download_headers,
    event_stream,
    preview,
)
from .plans import Consent, Plan
from .responses import Json, Stream

router = APIRouter(tags=["files"])


@dataclass(frozen=True)
class Listing:
    """Folders come first. `total` counts the entries of every page."""

    path: str
    entries: list[Stat]
    total: int


@dataclass(frozen=True)
class Link:
    url: str


@dataclass(frozen=True)
class Target:
    target: str


@dataclass(frozen=True)
class Existing:
    """`target` is null unless it is a link."""

    kind: str
    mode: int
    target: str | None


@router.get("/files", response_model=Listing)
async def list_files(
    ws: Ws,
    path: OptionalPath,
    at: At = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1)] = 10_000,
) -> Json:
    """A folder's entries, by default those of /workspace."""
    view = _view(ws, at)
    folder = await view.stat(path or ".")
    entries = sorted(await view.scandir(folder.path), key=lambda each: each.kind != "directory")
    return Json(Listing(folder.path, entries[offset : offset + limit], len(entries)))


@router.get("/files/stat", response_model=Stat)
async def stat_file(ws: Ws, path: Path, at: At = None, follow: bool = True) -> Json:
    """What is at a path. Without `follow`, a link is itself."""
    return Json(await _view(ws, at).stat(path, follow))


@router.get("/files/link", response_model=Target)
async def read_link(ws: Ws, path: Path, at: At = None) -> Json:
    """Where a symbolic link points."""
    return Json(Target(await _view(ws, at).readlink(path)))


@router.post("/files/existing", response_model=list[Existing | None])
async def find_files(ws: Ws, paths: list[str], at: At = None) -> Json:
    """For each path, what is there, or null. An upload asks this before it replaces anything."""
    view = await _fixed_view(ws, at)
    found: list[Existing | None] = [None] * len(paths)
    for index, path in enumerate(paths):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            entry = await view.stat(path, follow_symlinks=False)
            target = await view.readlink(path) if entry.kind == "symlink" else None
            found[index] = Existing(entry.kind, entry.mode, target)
    return Json(found)


@router.get("/files/preview", response_model=Preview)
async def preview_file(ws: Ws, path: Path, at: At = None) -> Json:
    """A file's first 512 KiB, decoded."""
    view = await _fixed_view(ws, at)
    data = await view.read_bytes(path, length=PREVIEW_SIZE)
    return Json(preview(data, (await view.stat(path)).size))


@router.get("/files/content", response_class=Stream, status_code=200, responses={200: BYTES})
async def download(ws: Ws, path: Path, at: At = None, enclose: bool = False) -> Stream:
    """A file's bytes, or what is in a folder as a tar archive, with the folder if `enclose`."""
    view = await _fixed_view(ws, at)
    found = await view.stat(path)
    if found.kind == "directory":
        name = found.name or "workspace"
        archive = archives.pack(view, path, name if enclose else None)
        return Stream(archive, download_headers(f"{name}.tar", b""))
    headers = download_headers(posixpath.basename(path), await view.read_bytes(path, length=8192))
    return Stream(view.read_stream(path), headers | {"Content-Length": str(found.size)})


@router.put("/files/content", status_code=204, openapi_extra={"requestBody": BYTES})
async def upload(
    ws: Ws, path: Path, request: Request, replace: bool = True, revision: Seen = None
) -> None:
    """Write the body as a file, and make its parents. An upload that is cut changes nothing."""
    seen = None
    if revision is not None:
        await ws.sync()
        try:
            seen = await ws.fs.at(revision).stat(path)
        except FileNotFoundError:
            replace = False
    await ws.fs.write_bytes(path, request.stream(), exist_ok=replace, if_unchanged=seen)


@router.put("/files/archive", response_model=Transfer, openapi_extra={"requestBody": BYTES})
async def upload_archive(ws: Ws, path: Path, request: Request, revision: Seen = None) -> Json:
    """Unpack the body, a tar archive, into a folder. That is one step of the history."""
    return Json(await archives.unpack(ws, request.stream(), path, revision))


@router.delete("/files", status_code=204)
async def remove_file(ws: Ws, consent: Consent, path: Path, recursive: bool = False) -> None:
    """Remove a file, a link or a folder."""
    await consent.run(actions.removing(ws, path, recursive))


@router.post("/files/remove/preview", response_model=Plan)
async def preview_removal(ws: Ws, path: Path, recursive: bool = False) -> Json:
    """What deleting it would do now."""
    return await plans.preview(actions.removing(ws, path, recursive))


@router.post("/shares", response_model=Link)
async def share_file(ws: Ws, path: Path, expires_after: float = 86_400) -> Json:
    """A link to a copy of a file, which needs no token and lasts this many seconds."""
    return Json(Link(await ws.assets.share(path, expires_after=expires_after)))


@router.get("/events", response_class=Stream, status_code=200, responses=EVENTS)
async def watch_files(ws: Ws, path: OptionalPath) -> Stream:
    """`ready`, then a `change` for each change by any writer, or `missed` for a slow reader."""

    async def events() -> Events:
        async with ws.fs.watch(path or ".") as changes:
            yield {"type": "ready"}
            while True:
                try:
                    async for change in changes:
                        yield {"type": "change", **vars(change)}
                    return
                except FellBehindError as error:
                    yield {"type": "missed", "since": error.since, "revision": error.revision}

    return event_stream(events())


def _view(ws: Workspace, at: str | None) -> FileView:
    return ws.fs if at is None else ws.fs.at(at)


async def _fixed_view(ws: Workspace, at: str | None) -> FileView:
    """One revision, so that a file's size and its bytes agree."""
    return ws.fs.at(await ws.revision() if at is None else at)
