"""Ties directories of the workspace to the local folders that they were copied from or to."""

import contextlib
import os
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from computer_protocol.tree import Kind, Revision

from .._common.errors import StoreFullError
from .._common.root import is_within
from .._files import paths
from .._files.ignore import Ignore
from .._files.paths import PathArg
from .._files.repository import GIT
from .._store import checkouts, steps
from .._store.checkout_records import Checkout, Point, Sent
from .._store.diff import concerns, deltas
from .._store.publish import Cause
from .._store.revisions import RevisionError, is_kept
from .._store.store import Store
from .._store.view import Transaction, View
from .._transfer.common import worker
from .differences import Differences, Subtree
from .folder import Folder
from .folders import Folders, folder_around, inode_of, inside, new_checkout
from .history import with_sent
from .replaced import keep_commits
from .trees import LocalTree, PullContents
from .visit import visiting


@dataclass(frozen=True)
class _Upload:
    """It made the revisions after `start`, and up to `undisturbed` nobody else wrote there."""

    start: Revision
    undisturbed: Revision
    started_ns: int
    into_nothing: bool
    gitignore: bool
    patterns: tuple[str, ...]


@contextlib.asynccontextmanager
async def uploading(
    store: Store, path: PathArg, local: PathArg, ignore: str | Sequence[str], gitignore: bool
) -> AsyncIterator[tuple[str, list[str]]]:
    """Remember the upload that the block makes. Gives the key to log it under, and some notes."""

    def is_nothing(db: Transaction) -> bool:
        node = paths.resolve(view := View(db, start), path).node
        return not node or (node.kind is Kind.DIRECTORY and not view.count_children(node.id, 1))

    def may_replace_git(db: Transaction) -> bool:
        node = paths.resolve(View(db, start), path).node
        are_folders = node is not None and node.kind is Kind.DIRECTORY and os.path.isdir(local)
        return are_folders and Ignore.of(ignore, False).select(GIT, True)[0]

    await settle(store, local)
    step, started_ns = secrets.token_hex(12), time.time_ns()
    async with store.reading() as start:
        into_nothing = await store.read(is_nothing)
        notes = []
        if not into_nothing and await store.read(may_replace_git):
            cause = Cause("write", f"upload {os.fsdecode(local)} {os.fsdecode(path)}", step)
            notes = await keep_commits(store, path, local, cause)
        yield step, notes
        end = await store.revision()
        undisturbed = await store.read(partial(_last_undisturbed, path, step, start, end))
        patterns = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        upload = _Upload(start, undisturbed, started_ns, into_nothing, gitignore, patterns)
        await remember(store, path, local, end, upload)


def _last_undisturbed(
    path: PathArg, step: str, start: Revision, end: Revision, db: Transaction
) -> Revision:
    """All that was uploaded after this must be compared again, so work elsewhere must not count."""
    if not (others := steps.interruptions(db, step, start, end)):
        return end
    top = paths.joined(paths.resolve(View(db, end), path).names)
    for other in others:
        if not is_kept(db, before := Revision(other - 1)):
            return Revision(others[0] - 1)
        for change in deltas(db, before, other):
            is_link = any(it and it.node.kind is Kind.SYMLINK for it in (change.old, change.new))
            if is_link or concerns(change, top):  # A link may have led the upload elsewhere.
                return before
    return end


async def settle(store: Store, local: PathArg) -> None:
    """Before a transfer, finish what is unfinished in the checkouts that it may concern."""
    real = os.path.realpath(os.fsencode(local))

    def unsettled(db: Transaction) -> list[tuple[Point, bytes]]:
        folders, view = Folders(db, store.path), View(db)
        return [
            (now, each.local)
            for each in folders.all
            if each.local == real or (each.trusted and _are_nested(each.local, real))
            if each.unfinished or each not in folders.own or checkouts.events(db, each)
            if os.path.isdir(each.local) and each.point
            if (now := checkouts.locate(view, each.point))
        ]

    for now, folder in await store.read(unsettled):
        with contextlib.suppress(ValueError):  # The folder or the branch has no use for it.
            async with visiting(store, now.absolute, folder, None, dry_run=False):
                pass


async def is_remembered(store: Store, path: PathArg, local: PathArg) -> bool:
    def work(db: Transaction) -> bool:
        found, folders = paths.resolve(View(db), path), Folders(db, store.path)
        if not (found.node and found.node.kind is Kind.DIRECTORY):
            return False
        known = folders.of(Point(Revision(0), found.node.id, inside(found)))
        return folders.same_folder(known, os.path.realpath(os.fsencode(local))) is not None

    return await store.read(work)


async def remember(
    store: Store, path: PathArg, local: PathArg, revision: Revision, upload: _Upload | None = None
) -> None:
    """Note that a transfer has left `local` like `path` at a revision that the caller keeps."""
    real = os.path.realpath(os.fsencode(local))
    known = (await store.read(lambda db: Folders(db, store.path))).own
    if not (os.path.isdir(real) or any(is_within(real, each.local) for each in known)):
        return
    async with worker() as start:
        work = partial(_after_transfer, store.path, path, real, revision, upload)
        changed: list[Checkout] = await start(store.database.read_blocking, work)
    for checkout in changed:
        # Files must stay readable on a full disk. A revision is gone if a pull has overtaken us.
        with contextlib.suppress(StoreFullError, RevisionError):
            await store.write(partial(checkouts.add, checkout=checkout))


def _after_transfer(
    workspace_file: str,
    path: PathArg,
    real: bytes,
    revision: Revision,
    upload: _Upload | None,
    db: Transaction,
) -> list[Checkout]:
    view, folders = View(db, revision), Folders(db, workspace_file)
    found = paths.resolve(view, path)
    copied = inside(found)

    def caught_up(checkout: Checkout, now: Point, before: Checkout | None) -> Checkout:
        if checkout.base != now:
            checkout = _catch_up(db, checkout, now)
        if upload and revision > upload.start:
            sent = Sent(Revision(upload.start + 1), revision, True, before and before.bases_only())
            checkout = with_sent(checkout, sent)
        return checkout

    updated = []
    for each in folders.own:
        now = checkouts.locate(view, each.point) if each.point and each.trusted else None
        if now and each.local != real and _overlaps((now.path, each.local), (copied, real)):
            updated += [] if each.unfinished else [caught_up(each, now, each)]
    if not (found.node and found.node.kind is Kind.DIRECTORY):
        return updated
    now = Point(revision, found.node.id, copied)
    known = [each for each in folders.of(now) if each in folders.own]
    if same := folders.same_folder(known, real):
        checkout = replace(checkouts.accepted(same), inode=inode_of(real), repositories={})
    elif upload and known and known[0].base:
        # What the other folder has yet to pull is as new to this one.
        checkout = new_checkout(real).with_bases_of(known[0])
        behind = {k: v for k, v in checkout.behind.items() if v.revision >= 0}
        checkout = replace(checkout, behind=behind, repositories={})
    else:
        first = checkouts.locate(View(db, upload.undisturbed if upload else revision), now)
        all_source = bool(upload and upload.gitignore and upload.into_nothing)
        checkout = replace(
            new_checkout(real), base=first, generated_base=first, all_source=all_source
        )
    checkout = caught_up(checkout, now, same)
    if not (same or (upload and upload.into_nothing)):
        checkout = replace(checkout, absent=_absent(Subtree(db, now), real))
    if upload:
        rules = {"gitignore": upload.gitignore, "patterns": upload.patterns}
        checkout = replace(checkout, copied_ns=upload.started_ns, **rules)
    is_home = not copied and folder_around(workspace_file) == real
    return [*updated, replace(checkout, holds_workspace=is_home)]


def _catch_up(db: Transaction, checkout: Checkout, now: Point) -> Checkout:
    """Move the base to `now` for each path where the folder has what the workspace has."""
    differences = Differences(db, checkout, now, generated=False)
    behind, absent = dict(differences.waiting), set(checkout.absent)
    with contextlib.closing(Folder(checkout.local)) as folder:
        folder.open()
        leaving = (path for path, (_, node) in differences.changed.items() if not node)
        local = LocalTree(folder, differences, leaving)
        contents = PullContents(db, folder, checkout)
        for path, (base, node) in differences.changed.items():
            try:
                mine = local.at(path)
                if mine and node:
                    in_step = contents.same(mine, node) and not (mine.mode ^ node.mode) & 0o777
                else:
                    in_step = mine is node
            except PermissionError:
                in_step = False
            absent.discard(path)
            if not in_step:
                behind[path] = base
    return replace(checkout, base=now, behind=behind, absent=frozenset(absent), scan=b"")


def _absent(tree: Subtree, local: bytes) -> frozenset[bytes]:
    """The source files that were there before an upload, or that a download left out."""
    found, todo = set(), [b""]
    for directory in todo:
        try:
            names = set(os.listdir(os.path.join(local, directory)))
        except OSError:
            names = set()
        for name, node in tree.listing(directory).items():
            path, is_directory = os.path.join(directory, name), node.kind is Kind.DIRECTORY
            if (name in names and not is_directory) or tree.generated_root(path, is_directory):
                continue
            if name not in names:
                found.add(path)
            if is_directory:
                todo.append(path)
    return frozenset(found)


def _are_nested(one: bytes, other: bytes) -> bool:
    return is_within(one, other) or is_within(other, one)


def _overlaps(one: tuple[bytes, bytes], other: tuple[bytes, bytes]) -> bool:
    """Whether one (workspace path, local path) lies inside the other, at the same place."""
    (outer, outer_local), (inner, inner_local) = sorted([one, other])
    return is_within(inner, outer) and inner_local == outer_local + inner[len(outer) :]
