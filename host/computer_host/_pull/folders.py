"""Finds the checkout that a call means, among those that the workspace remembers."""

import errno
import os
import secrets
import time

from msgspec.structs import replace

from computer_protocol.tree import NO_NODE, Kind, Revision

from .._common.root import is_within
from .._files import paths
from .._files.paths import Found, PathArg, fail
from .._files.repository import GIT, Repository, pointed_to
from .._store import branches, checkouts
from .._store.checkout_records import Checkout, Point
from .._store.store import Store
from .._store.view import Transaction, View
from .._transfer.git_settings import named_worktree
from .._transfer.local_git import LocalFiles
from .differences import Subtree
from .folder import STAGING


def point_of(db: Transaction, revision: Revision, path: PathArg) -> Point:
    found, node = paths.existing(View(db, revision), path)
    if node.kind is not Kind.DIRECTORY:
        raise fail(errno.ENOTDIR, path, "Only a directory can be pulled or pushed")
    return Point(revision, node.id, inside(found))


def inside(found: Found) -> bytes:
    """A path in /workspace, as a `Point` has it."""
    return paths.joined(found.names[1:])


def inode_of(local: bytes) -> tuple[int, int]:
    try:
        status = os.stat(local)
    except (FileNotFoundError, NotADirectoryError):
        return 0, 0
    return status.st_dev, status.st_ino


def folder_around(workspace_file: str) -> bytes | None:
    """The project that a workspace file lies in, if it lies where `computer init` puts one."""
    above, name = os.path.split(os.path.dirname(os.path.realpath(os.fsencode(workspace_file))))
    if name != b"computer":
        return above if name == b".computer" else None
    files = LocalFiles()
    linked = files.read(above + b"/gitdir")
    top = pointed_to(above, named_worktree(files.read(above + b"/config") or b"") or b"..")
    if linked and os.path.basename(above) != GIT:
        top = os.path.dirname(pointed_to(above, linked))
    found = Repository.at(files, top := os.path.realpath(top))
    return top if found and os.path.realpath(found.git_dir) == above else None


class Folders:
    """The checkouts of a branch, and those of the branches above it that it has yet to use."""

    def __init__(self, db: Transaction, workspace_file: str) -> None:
        self._db = db
        self.own = checkouts.listing(db)
        found = {each.id: each for each in self.own}
        while db.origin:
            db = db.on(db.origin.parent)
            found |= {each.id: each for each in checkouts.listing(db) if each.id not in found}
        self.all = list(found.values())
        if any(each.holds_workspace for each in self.all):
            top = folder_around(workspace_file)
            self.all = [_placed(c, top) if c.holds_workspace else c for c in self.all]
        self.own = self.all[: len(self.own)]

    def of(self, now: Point) -> list[Checkout]:
        return [
            each
            for each in self.all
            if each.point and (each.point.path == now.path or each.point.directory == now.directory)
        ]

    def directory_for(self, local: PathArg | None, revision: Revision) -> Point:
        """For a call that names no directory: the one that this folder, or the only one, is for."""
        view = View(self._db, revision)
        known = [(c, at) for c in self.all if c.point and (at := checkouts.locate(view, c.point))]
        real = os.path.realpath(os.fsencode(local or "."))
        if local is not None:
            named = [(each, at) for each, at in known if each.local == real]
            known = named or [(c, at) for c, at in known if self._moved_to([c], real)]
        else:
            known = [(each, at) for each, at in known if is_within(real, each.local)] or known
            known = [(each, at) for each, at in known if each.holds_workspace] or known
        places = {at.absolute: at for _, at in known}
        if len(places) > 1:
            names = " and ".join(map(os.fsdecode, sorted(places)))
            raise ValueError(f"{names} were each copied from or to a folder: name the one you mean")
        if not places:
            what = "No folder was" if local is None else f"{os.fsdecode(real)} was not"
            raise ValueError(f"{what} copied from or to this workspace: put it in first")
        return places.popitem()[1]

    def choose(self, now: Point, local: PathArg | None, *, insist: bool) -> Checkout:
        """One that was never in step has no base, so that every file is new to the other side."""
        known, shown = self.of(now), os.fsdecode(now.absolute)
        if local is None:
            return self._only(known, now, shown)
        real = os.path.realpath(os.fsencode(local))
        names = set(os.listdir(real)) if os.path.lexists(real) else set()
        found = self.same_folder(known, real)
        if found and (names or found.unfinished or not self._source_names(found)):
            return checkouts.accepted(found)
        if names - {STAGING} and not insist:
            raise ValueError(
                f"{os.fsdecode(real)} has never been in step with {shown}{self._hint(now)}, so "
                "there is no telling which side changed what. Use a new folder, or say which side "
                "to keep where they differ"
            )
        return new_checkout(real, found.id if found else None)

    def same_folder(self, known: list[Checkout], real: bytes) -> Checkout | None:
        """The checkout at this path, or one that has moved here."""
        found = next((each for each in known if each.local == real), None)
        return found or self._moved_to(known, real)

    def _only(self, known: list[Checkout], now: Point, shown: str) -> Checkout:
        present = [
            c for c in known if os.path.isdir(c.local) and os.path.realpath(c.local) == c.local
        ]
        present = [each for each in present if each.holds_workspace] or present
        folders = " and ".join(os.fsdecode(each.local) for each in present or known)
        if len(present) == 1 and present[0].trusted:
            return present[0]
        if len(present) == 1:
            raise ValueError(
                f"this workspace file says that {shown} belongs with {folders}, but it was not you "
                "who told it so. Name that folder once, or run `computer config --trust`"
            )
        if present:
            raise ValueError(f"{shown} was copied from or to {folders}: name the one you mean")
        if known:
            raise ValueError(
                f"{shown} was copied from or to {folders}, which is gone: say where to"
            )
        raise ValueError(f"{shown} was not copied from or to a folder{self._hint(now)}: name one")

    def _moved_to(self, known: list[Checkout], real: bytes) -> Checkout | None:
        inode, names = inode_of(real), set(os.listdir(real)) if os.path.isdir(real) else set()
        gone = [each for each in known if inode_of(each.local) != each.inode]
        # A move to another disk changes the inode, and a new folder may reuse one. So it must also
        # look like the same project.
        for each in sorted(gone, key=lambda each: each.inode != inode):
            if each.inode == inode or not os.path.isdir(each.local):
                expected = self._source_names(each)
                if 2 * len(expected & names) >= len(expected) > 0:
                    return replace(each, local=real, holds_workspace=False)
        return None

    def _source_names(self, checkout: Checkout) -> set[bytes]:
        db = self._db
        while db.origin and checkout.id not in {each.id for each in checkouts.listing(db)}:
            db = db.on(db.origin.parent)
        base = Subtree(db, checkout.base)
        return {
            name
            for name, node in base.listing(b"").items()
            if not base.generated_root(name, node.kind is Kind.DIRECTORY)
        }

    def _hint(self, now: Point) -> str:
        for each in self.all:
            if each.point and each.point.path != now.path and is_within(now.path, each.point.path):
                return f" (all of {os.fsdecode(each.point.absolute)} was)"
        return ""


def _placed(checkout: Checkout, top: bytes | None) -> Checkout:
    """A workspace file that is no longer in a project may be a stranger's, so is not trusted."""
    if top is None:
        return replace(checkout, holds_workspace=False, trusted=False)
    return replace(checkout, local=top)


def new_checkout(real: bytes, checkout_id: str | None = None) -> Checkout:
    name = checkout_id or secrets.token_hex(8)
    return Checkout(name, real, inode_of(real), copied_ns=time.time_ns(), trusted=True)


async def forget(store: Store, path: PathArg) -> None:
    def work(db: Transaction) -> None:
        found, folders = paths.resolve(View(db), path), Folders(db, store.path)
        known = folders.of(
            Point(Revision(0), found.node.id if found.node else NO_NODE, inside(found))
        )
        if not known:
            raise ValueError(f"{paths.shown(found.names)} was not copied from or to a folder")
        for each in known:
            checkouts.forget(db, each)

    await store.write(work)


async def untrusted_folders(store: Store, *, accept: bool = False) -> list[str]:
    """The folders, on every branch, that someone else had it remember. `accept` trusts them."""

    def work(db: Transaction) -> list[str]:
        found = []
        for branch in map(db.on, branches.ids(db)):
            for each in reversed(Folders(branch, store.path).own):
                if not each.trusted:
                    found.append(os.fsdecode(each.local))
                    if accept:
                        checkouts.save(branch, checkouts.accepted(each))
        return sorted(set(found))

    return await (store.write(work) if accept else store.read(work))
