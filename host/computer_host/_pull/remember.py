"""Ties directories of the workspace to the local folders that they were copied from or to."""

import contextlib
import errno
import os
import secrets
from collections.abc import AsyncIterator
from functools import partial

from msgspec.structs import replace

from computer_protocol.tree import Kind

from .._common.errors import StoreFullError
from .._common.root import ROOT_PATH
from .._files import paths
from .._files.paths import PathArg, fail
from .._store import checkouts, steps
from .._store.checkouts import Checkout, Point
from .._store.diff import is_within
from .._store.revisions import RevisionError
from .._store.store import Store
from .._store.view import Transaction, View
from .._transfer.common import worker
from .differences import Differences, Subtree
from .folder import STAGING, Folder
from .trees import Ids, LocalTree, PullContents


def point_of(db: Transaction, revision: int, path: PathArg) -> Point:
    found, node = paths.existing(View(db, revision), path)
    if node.kind is not Kind.DIRECTORY:
        raise fail(errno.ENOTDIR, path, "Only a directory can be pulled")
    return Point(revision, node.id, _joined(found.names))


def inode_of(local: bytes) -> tuple[int, int]:
    try:
        status = os.stat(local)
    except FileNotFoundError:
        return 0, 0
    return status.st_dev, status.st_ino


def checkouts_of(db: Transaction, now: Point) -> list[Checkout]:
    return [
        each
        for each in checkouts.listing(db)
        if each.point and (each.point.path == now.path or each.point.directory == now.directory)
    ]


def forget(db: Transaction, path: PathArg) -> None:
    found = paths.resolve(View(db), path)
    known = checkouts_of(db, Point(0, found.node.id if found.node else 0, _joined(found.names)))
    if not known:
        raise ValueError(f"{paths.shown(found.names)} was not copied from or to a folder")
    for each in known:
        checkouts.forget(db, each)


def choose(db: Transaction, now: Point, local: PathArg | None, *, insist: bool) -> Checkout:
    """The checkout to pull into. One that was never in step has no base, and gets every file."""
    known, shown = checkouts_of(db, now), ROOT_PATH + os.fsdecode(now.path)
    if local is None:
        present = [each for each in known if os.path.isdir(each.local) and _is_real(each.local)]
        if len(present) == 1:
            return present[0]
        folders = " and ".join(os.fsdecode(each.local) for each in present or known)
        if present:
            raise ValueError(f"{shown} was copied from or to {folders}: name the one to pull into")
        if known:
            raise ValueError(
                f"{shown} was copied from or to {folders}, which is gone: say where to"
            )
        raise ValueError(f"{shown} was not copied from or to a folder{_hint(db, now)}: name one")
    real = os.path.realpath(os.fsencode(local))
    names = set(os.listdir(real)) if os.path.lexists(real) else set()
    found = _same_folder(db, known, real, names)
    if found and (names or found.unfinished or not _source_names(db, found)):
        return found
    if names - {STAGING} and not insist:
        raise ValueError(
            f"{os.fsdecode(real)} has never been in step with {shown}{_hint(db, now)}, so there is "
            "no telling which side changed what. Pull into a new folder, or say which side to keep "
            "where they differ"
        )
    return Checkout(found.id if found else secrets.token_hex(8), real, inode_of(real))


@contextlib.asynccontextmanager
async def uploading(
    store: Store, path: PathArg, local: PathArg, gitignore: bool
) -> AsyncIterator[str]:
    """Remember the upload that the block makes. Gives the key to log its revisions under."""
    step = secrets.token_hex(12)
    async with store.reading() as start:
        is_new = await store.read(lambda db: not paths.resolve(View(db, start), path).node)
        yield step
        end = await store.revision()
        other = await store.read(lambda db: steps.first_interruption(db, step, start))
        undisturbed = end if other is None else min(end, other - 1)
        await remember(
            store, path, local, end, undisturbed=undisturbed, all_source=gitignore and is_new
        )


async def remember(
    store: Store,
    path: PathArg,
    local: PathArg,
    revision: int,
    *,
    undisturbed: int | None = None,
    all_source: bool = False,
) -> None:
    """Note that a transfer has left `local` like `path` at a revision that the caller keeps.

    For an upload, `undisturbed` is the last revision before another writer came in between.
    """
    real = os.path.realpath(os.fsencode(local))
    work = partial(_after_transfer, path, real, revision, undisturbed, all_source)
    known: list[Checkout] = await store.read(checkouts.listing)
    if not (os.path.isdir(real) or any(is_within(real, each.local) for each in known)):
        return
    async with worker(lambda: None) as start:
        changed: list[Checkout] = await start(store.database.read_blocking, work)
    for checkout in changed:
        # Files must stay readable on a full disk. A revision is gone if a pull has overtaken us.
        with contextlib.suppress(StoreFullError, RevisionError):
            await store.write(partial(checkouts.add, checkout=checkout))


def _after_transfer(
    path: PathArg,
    real: bytes,
    revision: int,
    undisturbed: int | None,
    all_source: bool,
    db: Transaction,
) -> list[Checkout]:
    view = View(db, revision)
    found = paths.resolve(view, path)
    copied = _joined(found.names)
    updated = []
    for each in checkouts.listing(db):
        now = each.point and checkouts.locate(view, each.point)
        if now and each.local != real and _overlaps((now.path, each.local), (copied, real)):
            updated.append(_catch_up(db, each, now))
    if not (found.node and found.node.kind is Kind.DIRECTORY):
        return updated
    now = Point(revision, found.node.id, copied)
    known = checkouts_of(db, now)
    if same := _same_folder(db, known, real, set(os.listdir(real))):
        checkout = replace(same, inode=inode_of(real))
    elif undisturbed is not None and known:
        # What the other folder has yet to pull is as new to this one.
        checkout = replace(known[0], id=secrets.token_hex(8), local=real, inode=inode_of(real))
    else:
        first = checkouts.locate(View(db, revision if undisturbed is None else undisturbed), now)
        checkout = Checkout(
            secrets.token_hex(8), real, inode_of(real), first, first, {}, all_source
        )
    return [*updated, checkout if checkout.base == now else _catch_up(db, checkout, now)]


def _catch_up(db: Transaction, checkout: Checkout, now: Point) -> Checkout:
    """Move the base to `now` for each path where the folder has what the workspace has."""
    differences = Differences(db, checkout, now, generated=False)
    behind = {}
    with contextlib.closing(Folder(checkout.local)) as folder:
        folder.open()
        local, contents = LocalTree(folder, Ids(), differences), PullContents(db, folder)
        for path, (base, node) in differences.changed.items():
            try:
                mine = local.at(path)
                if mine and node:
                    in_step = contents.same(mine, node) and not (mine.mode ^ node.mode) & 0o777
                else:
                    in_step = mine is node
            except PermissionError:
                in_step = False
            if not in_step:
                behind[path] = base
    return replace(checkout, base=now, behind=behind, unfinished=None)


def _same_folder(
    db: Transaction, known: list[Checkout], real: bytes, names: set[bytes]
) -> Checkout | None:
    """The checkout at this path, or one that has moved here."""
    for each in known:
        if each.local == real:
            return each
    inode = inode_of(real)
    gone = [each for each in known if inode_of(each.local) != each.inode]
    # A move to another disk changes the inode, and a new folder may reuse one. So it must also
    # look like the same project.
    for each in sorted(gone, key=lambda each: each.inode != inode):
        if each.inode == inode or not os.path.isdir(each.local):
            expected = _source_names(db, each)
            if 2 * len(expected & names) >= len(expected) > 0:
                return replace(each, local=real)
    return None


def _source_names(db: Transaction, checkout: Checkout) -> set[bytes]:
    base = Subtree(db, checkout.base)
    return {
        name
        for name, node in base.view.listing(base.point.directory)
        if not base.generated_root(name, node.kind is Kind.DIRECTORY)
    }


def _overlaps(one: tuple[bytes, bytes], other: tuple[bytes, bytes]) -> bool:
    """Whether one (workspace path, local path) lies inside the other, at the same place."""
    (outer, outer_local), (inner, inner_local) = sorted([one, other])
    return is_within(inner, outer) and inner_local == outer_local + inner[len(outer) :]


def _hint(db: Transaction, now: Point) -> str:
    for each in checkouts.listing(db):
        if each.point and each.point.path != now.path and is_within(now.path, each.point.path):
            return f" (all of {ROOT_PATH}{os.fsdecode(each.point.path)} can be pulled)"
    return ""


def _is_real(local: bytes) -> bool:
    return os.path.realpath(local) == local


def _joined(names: list[bytes]) -> bytes:
    return b"".join(b"/" + name for name in names)
