"""Exclusive use of a checkout's folder, for one pull or push.

A visit starts by bringing the checkout up to date: with its parent branch, with a pull that was
interrupted, and with whatever has happened to history since.
"""

import contextlib
import errno
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from computer_protocol.chunking import Chunk
from computer_protocol.tree import Kind, Node, Revision

from .._common.errors import ComputerError
from .._common.results import Skipped
from .._files.ingest import StagedChunks
from .._files.paths import PathArg, fail
from .._files.repository import Repository
from .._git.local import LocalRepository
from .._git.objects import GitError
from .._store import checkouts
from .._store.checkout_records import Checkout, Journal, Point, Pulled, Rollback
from .._store.diff import Change
from .._store.store import Store
from .._store.view import Transaction, read_head
from .._transfer.common import Start, Tally, worker
from .._transfer.local_git import LocalFiles
from .._transfer.upload import Arrival, in_batches
from . import history
from .folder import Folder, names_git
from .folders import Folders, folder_around, inode_of, point_of
from .incoming import make_move
from .journal import Replay, remove_staging
from .plan import Keep, shown

T = TypeVar("T")

_MOST_PULLS = 10  # That can be undone.
_ROLLED_BACK = (
    "An undo or a restore has taken back a push. The folder keeps its own version of those files, "
    "and a push sends them again."
)


class Visit:
    """`now` is the directory at the revision that the visit keeps readable."""

    def __init__(
        self, store: Store, folder: Folder, start: Start, checkout: Checkout, now: Point
    ) -> None:
        self.store, self.folder, self.start = store, folder, start
        self.checkout, self.now = checkout, now
        self.abandoned = threading.Event()
        self.changes: list[Change] = []
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []
        self._has_pulled = False

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """On the visit's thread, which may take its time over the disk and git."""
        result: T = await self.start(self.store.database.read_blocking, work)
        return result

    async def save(self, checkout: Checkout, supplied: Mapping[bytes, Chunk] = {}) -> None:
        await self.store.write(lambda db: checkouts.save(db, checkout, supplied))
        self.checkout = checkout

    async def store_files(
        self,
        staging: StagedChunks,
        files: Mapping[bytes, Callable[[], Iterator[bytes | int]]],
        tally: Tally | None = None,
    ) -> dict[bytes, tuple[bytes, int]]:
        """Stage the chunks of some files, and give each one's content and size."""
        arrivals = (Arrival((key,), Kind.FILE, 0, 0, read()) for key, read in files.items())
        batches = in_batches(arrivals)
        stored: dict[bytes, tuple[bytes, int]] = {}
        while batch := await self.start(next, batches, None):
            await staging.add([*batch.chunks.values(), *batch.ahead])
            stored |= {each.names[0]: (packed, size) for each, packed, size in batch.arrivals}
            if tally:
                for _, _, size in batch.arrivals:
                    tally.count(size, True)
                tally.bytes_seen += batch.bytes_seen
                await tally.report()
        return stored

    async def catch_up(self, dry_run: bool) -> None:
        if self.checkout.unfinished and dry_run:
            local = os.fsdecode(self.folder.path)
            raise ComputerError(f"a pull into {local} was interrupted: pull again to finish it")
        if self.checkout.unfinished:
            await self.finish(self.checkout.unfinished)
        events = await self.store.read(partial(checkouts.events, checkout=self.checkout))
        if events := [each for each in events if each.revision <= self.now.revision]:
            follow = partial(history.follow_events, checkout=self.checkout, until=self.now.revision)
            self.checkout = await self.store.write(follow)
            self.notes += [_ROLLED_BACK] if any(isinstance(e, Rollback) for e in events) else []

    async def finish(self, journal: Journal) -> str | None:
        """Carry out a planned pull. Returns a path that had changed since the plan, if any did."""
        replay: Replay = await self.start(Replay, self.folder, journal.writes)
        missed = set(replay.missed)
        stuck: list[bytes] = await self.start(self._make_moves, journal)
        after = _after(self.checkout, journal, missed, stuck)
        if journal.undo and not journal.takes_back:
            after = replace(after, pulls=_as_one(after.pulls)) if self._has_pulled else after
            self._has_pulled = True
        await self.save(after)
        await self.start(remove_staging, self.folder)
        if replay.error:
            raise replay.error
        undone = {shown(journal.target.path, path) for path in missed}
        self.changes += [each for each in journal.changes if each.path not in undone]
        self.skipped += replay.rescued
        return os.fsdecode(self.folder.whole(min([*missed, *stuck]))) if missed or stuck else None

    def _make_moves(self, journal: Journal) -> list[bytes]:
        """Returns the repositories in which the user has moved on since the plan."""
        stuck = []
        why = "computer pull --undo" if journal.takes_back else "computer pull"
        for move in journal.moves:
            found = Repository.at(LocalFiles(), self.folder.whole(move.path))
            try:
                if not (found and make_move(LocalRepository(found), move, why)):
                    stuck.append(move.path)
            except GitError as error:
                assert found
                with contextlib.closing(LocalRepository(found)) as local:
                    if not (move.new and local.absent([move.new])):  # Else git has pruned it.
                        raise GitError(f"{error}. Pull again to finish this pull") from None
                stuck.append(move.path)
        return stuck


@contextlib.asynccontextmanager
async def visiting(
    store: Store, path: PathArg | None, local: PathArg | None, keep: Keep | None, dry_run: bool
) -> AsyncIterator[Visit]:
    if keep not in (None, "local", "workspace"):
        raise ValueError(f'keep must be "local" or "workspace", not {keep!r}')

    def find(revision: Revision | None, db: Transaction) -> tuple[Point, Checkout, bool]:
        folders, revision = Folders(db, store.path), revision or read_head(db).revision
        now = (
            folders.directory_for(local, revision) if path is None else point_of(db, revision, path)
        )
        checkout = folders.choose(now, local, insist=keep is not None)
        return now, checkout, not checkout.point or checkout.id in {c.id for c in folders.own}

    folder = Folder((await store.read(partial(find, None)))[1].local)
    if names_git(folder.path):
        raise fail(errno.EPERM, os.fsdecode(folder.path), "A pull never writes into .git")
    async with worker(folder.close) as start:
        await start(folder.open)
        await start(folder.lock)
        async with store.reading() as revision:  # Another visit may have ended before the lock.
            now, checkout, is_own = await store.read(partial(find, revision))
            if not is_own:
                await store.write(partial(_inherit, checkout.id))
                now, checkout, is_own = await store.read(partial(find, revision))
            if not is_own:
                raise ValueError(f"this branch was made before {shown(now.path, b'')} was put in")
            is_home = not now.path and folder_around(store.path) == folder.path
            checkout = replace(checkout, inode=inode_of(folder.path), holds_workspace=is_home)
            visit = Visit(store, folder, start, checkout, now)
            try:
                await visit.catch_up(dry_run)
                yield visit
            finally:
                visit.abandoned.set()


def with_content(node: Node, content: bytes, size: int) -> Node:
    return replace(node, content=content, size=size, mtime_ns=0)


def _inherit(checkout_id: str, db: Transaction) -> Checkout | None:
    for each in checkouts.listing(db):
        if each.id == checkout_id:
            return history.follow_events(
                db, each, Revision(0) if each.unfinished else read_head(db).revision
            )
    parents = _inherit(checkout_id, db.on(db.origin.parent)) if db.origin else None
    return parents and history.inherit(db, parents)


def _as_one(pulls: list[Pulled]) -> list[Pulled]:
    """Join the last two, which one call made, so that one undo takes both back."""
    *earlier, first, second = pulls
    shared = first.files.keys() & second.files.keys()
    if shared or (first.moves and second.moves) or first.last_sent != second.last_sent:
        return pulls
    both = replace(first, files=first.files | second.files, moves=first.moves + second.moves)
    return [*earlier, both]


def _after(
    checkout: Checkout, journal: Journal, missed: set[bytes], stuck: list[bytes]
) -> Checkout:
    """The checkout once a journal has been carried out, but for the paths that were `missed`."""
    pulls = checkout.pulls[:-1] if journal.takes_back else checkout.pulls
    if undo := journal.undo:
        files = {path: each for path, each in undo.files.items() if path not in missed}
        moves = [each for each in undo.moves if each.path not in stuck]
        pulls = [*pulls, replace(undo, files=files, moves=moves)][-_MOST_PULLS:]
    checkout = replace(checkout, unfinished=None, pulls=pulls)
    if journal.takes_back:
        return checkout.with_bases_of(journal.takes_back)
    # A path that only the local side has is a file that the user moved, from any of the others.
    stale = missed if missed <= journal.bases.keys() else journal.bases.keys()
    repositories = dict(journal.repositories)
    for path in stuck:
        repositories[path] = checkout.repositories[path]
    return replace(
        checkout,
        base=journal.target,
        generated_base=journal.target if journal.generated else checkout.generated_base,
        all_source=checkout.all_source and not journal.generated,
        behind=journal.skipped | {path: journal.bases[path] for path in stale},
        absent=journal.absent,
        repositories=repositories,
    )
