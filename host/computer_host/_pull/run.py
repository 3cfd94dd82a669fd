"""`ws.fs.pull`: finds the checkout, finishes an interrupted pull if there is one, and pulls."""

import errno
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from .._common.errors import ComputerError
from .._common.results import Skipped
from .._common.root import ROOT_PATH
from .._files.generated import report
from .._files.paths import PathArg, fail
from .._files.walk import GeneratedHandler
from .._store import checkouts
from .._store.checkouts import Checkout, Journal, Point
from .._store.diff import Change
from .._store.store import Store
from .._store.view import Transaction
from .._transfer.common import worker
from .differences import Differences
from .folder import Folder, names_git
from .journal import Replay, remove_staging, stage
from .plan import Keep, Plan
from .remember import choose, inode_of, point_of
from .results import Pull, PullConflict


@dataclass(frozen=True)
class Options:
    dry_run: bool
    keep: Keep | None
    generated: bool
    outside_links: bool


@dataclass(frozen=True)
class _Planned:
    changes: list[Change]
    conflicts: list[PullConflict]
    skipped: list[Skipped]
    left_out: list[bytes]
    patch: bytes
    journal: Journal | None


async def pull(
    store: Store,
    path: PathArg,
    local: PathArg | None,
    options: Options,
    on_generated: GeneratedHandler | None,
) -> Pull:
    if options.keep not in (None, "local", "workspace"):
        raise ValueError(f'keep must be "local" or "workspace", not {options.keep!r}')
    abandoned = threading.Event()
    async with store.reading() as revision:
        now = await store.read(lambda db: point_of(db, revision, path))

        def find(db: Transaction) -> Checkout:
            return choose(db, now, local, insist=options.keep is not None)

        folder = Folder((await store.read(find)).local)
        if names_git(folder.path):
            raise fail(errno.EPERM, os.fsdecode(folder.path), "A pull never writes into .git")
        async with worker(folder.close) as start:
            try:
                await start(folder.open)
                await start(folder.lock)
                checkout = await store.read(find)  # Another pull may have ended before the lock.
                puller = _Puller(store, folder, start, options, abandoned)
                return await puller.run(checkout, now, on_generated)
            finally:
                abandoned.set()


class _Puller:
    def __init__(
        self,
        store: Store,
        folder: Folder,
        start: Callable[..., Any],
        options: Options,
        abandoned: threading.Event,
    ) -> None:
        self._store, self._folder, self._start = store, folder, start
        self._options, self._abandoned = options, abandoned
        self._changes: list[Change] = []
        self._skipped: list[Skipped] = []

    async def run(self, checkout: Checkout, now: Point, handler: GeneratedHandler | None) -> Pull:
        local = os.fsdecode(self._folder.path)
        if checkout.unfinished and self._options.dry_run:
            raise ComputerError(f"a pull into {local} was interrupted: pull again to finish it")
        if checkout.unfinished:
            checkout, _ = await self._finish(checkout, checkout.unfinished)
        for is_last in False, True:  # The second merges what the user saved during the first.
            work = partial(self._plan, checkout, now)
            planned: _Planned = await self._start(self._store.database.read_blocking, work)
            report(planned.left_out, handler)
            if not planned.journal:
                self._changes += planned.changes if self._options.dry_run else []
                break
            checkout = replace(checkout, inode=inode_of(self._folder.path))
            if planned.journal.writes:
                await self._save(replace(checkout, unfinished=planned.journal))
            checkout, missed = await self._finish(checkout, planned.journal)
            if not missed:
                break
            if is_last:
                raise fail(errno.EAGAIN, missed, "This kept changing, so pull again")
        skipped = (*self._skipped, *planned.skipped)
        return Pull(tuple(self._changes), tuple(planned.conflicts), skipped, local, planned.patch)

    def _plan(self, checkout: Checkout, now: Point, db: Transaction) -> _Planned:
        folder, options = self._folder, self._options
        differences = Differences(db, checkout, now, options.generated)
        plan = Plan(db, folder, differences, options.keep, options.outside_links)
        changes, journal = plan.changes(), None
        if not (options.dry_run or plan.conflicts):
            folder.open(create=True)
            folder.lock()
            remove_staging(folder)  # Of a pull that was interrupted before it changed anything.
            try:
                writes = stage(folder, plan, self._abandoned) if plan.outcomes else []
            except BaseException:
                remove_staging(folder)
                raise
            bases = {path: each.base for path, each in differences.changed.items()}
            journal = Journal(now, options.generated, writes, changes, bases, plan.skipped_bases)
        patch = plan.patch() if options.dry_run else b""
        return _Planned(changes, plan.conflicts, plan.skipped, differences.left_out, patch, journal)

    async def _finish(self, checkout: Checkout, journal: Journal) -> tuple[Checkout, str | None]:
        """Returns the checkout as it then is, and a path that could not be written, if any."""
        replay: Replay = await self._start(Replay, self._folder, journal.writes)
        missed = set(replay.missed)
        # A path that only the local side has is a file that the user moved, from any of the others.
        stale = missed if missed <= journal.bases.keys() else journal.bases.keys()
        checkout = replace(
            checkout,
            base=journal.target,
            generated_base=journal.target if journal.generated else checkout.generated_base,
            all_source=checkout.all_source and not journal.generated,
            behind=journal.skipped | {path: journal.bases[path] for path in stale},
            unfinished=None,
        )
        await self._save(checkout)
        await self._start(remove_staging, self._folder)
        if replay.error:
            raise replay.error
        top = ROOT_PATH + os.fsdecode(journal.target.path) + "/"
        undone = {top + os.fsdecode(path) for path in missed}
        self._changes += [each for each in journal.changes if each.path not in undone]
        self._skipped += replay.rescued
        return checkout, os.fsdecode(os.path.join(checkout.local, min(missed))) if missed else None

    async def _save(self, checkout: Checkout) -> None:
        await self._store.write(lambda db: checkouts.save(db, checkout))
