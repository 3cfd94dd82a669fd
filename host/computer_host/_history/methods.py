"""The history half of Workspace."""

import asyncio
import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice
from typing import Literal

from computer_protocol.messages import Running
from computer_protocol.tree import Revision

from .._common.authors import current_mark
from .._common.durations import Duration, seconds
from .._common.errors import StoreFullError
from .._common.options import typed
from .._common.progress import ProgressHandler
from .._common.results import Conflict, Skipped
from .._common.root import WORKSPACE_DIR, is_within
from .._files.generated import report, source_only
from .._files.paths import PathArg
from .._files.walk import GeneratedHandler
from .._store import branches, checkouts, deletion, snapshots, steps
from .._store.branches import Branch
from .._store.check import check
from .._store.collect import read_retention
from .._store.collector import Collected
from .._store.diff import Change
from .._store.revisions import Ref, Snapshot, resolve_anywhere, resolve_or_head
from .._store.steps import Step
from .._store.store import Store
from .._store.view import HEAD, Transaction, View, read_head
from . import conflicts, large, path_log
from .guard import Guard
from .merge import Merge, Unlisted, merge, merge_or_pause, with_changes
from .renames import changes
from .resolve import resolve
from .restore import restore_head
from .subjects import spans_of
from .system_changes import SystemChanges, subject, system_changes
from .undo import Undo, undo


class History(ABC):
    """Wherever a revision is asked for, its number or a snapshot's name will do.

    So will a branch's name, for its newest revision, where one is only read or copied from.

    A call that works on the newest revision syncs first, so that what running commands have
    written counts.
    """

    @abstractmethod
    def _open_store(self) -> Store: ...

    @abstractmethod
    async def sync(self) -> tuple[Skipped, ...]: ...

    @abstractmethod
    async def _activity(self) -> list[Running]: ...

    async def revision(self) -> int:
        """The number of the newest revision."""
        return await self._open_store().revision()

    async def snapshot(
        self, name: str, *, at: Ref | None = None, replace: bool = False
    ) -> Snapshot:
        """Name a revision, by default the newest, and keep it until the name is deleted."""
        snapshots.check_name(name)
        store = await self._store_for(at)
        return await store.write(
            lambda db: snapshots.take(db, name, resolve_or_head(db, at), replace)
        )

    async def snapshots(self) -> list[Snapshot]:
        """Every snapshot, in order of revision."""
        return await self._open_store().read(snapshots.listing)

    async def delete_snapshot(self, name: str) -> None:
        """Forget a name. Its revision is then collected like any other."""
        snapshots.check_name(name)
        await self._open_store().write(lambda db: snapshots.delete(db, name))

    async def log(
        self,
        *,
        limit: int | None = None,
        before: int | None = None,
        path: PathArg | None = None,
        search: str = "",
    ) -> list[Step]:
        """What made the kept revisions, newest first.

        For the next page, pass the last step's `revision` as `before`. With `path`, only the steps
        that changed that file or directory, under any of its names. With `search`, only
        those whose summary or servers hold each of its words, in any case.
        """
        _check_counts(limit=limit, before=before)
        typed(search, "search", str, "a string")
        end = HEAD if before is None else Revision(before)
        store = self._open_store()
        if (spelled := await self._subject(path)) not in (b"", WORKSPACE_DIR):
            return await store.read(lambda db: path_log.steps_of(db, spelled, end, limit, search))
        return await store.read(lambda db: list(islice(steps.newest_first(db, end, search), limit)))

    async def step(self, revision: Ref | None = None) -> Step:
        """The step that made a revision, by default the newest."""
        store = await self._store_for(revision)
        return await store.read(lambda db: steps.find(db, revision))

    async def diff(
        self,
        since: Ref | Step,
        to: Ref | None = None,
        *,
        path: PathArg | None = None,
        generated: bool = True,
        on_generated: GeneratedHandler | None = None,
    ) -> list[Change]:
        """What changed from one revision to another, by default the newest, in order of path.

        Given a step alone, it is what that step's own writer changed.

        With `generated=False`, changes to generated files are left out. For each, `on_generated`
        is called with the path of the file, or of the generated folder that it is in.
        """
        under = await self._subject(path)
        store = await self._store_for(since.revision if isinstance(since, Step) else to)
        left_out: list[bytes] = []

        def read(db: Transaction) -> list[Change]:
            if not (spans := spans_of(db, since, to)):
                return []
            views = View(db, spans[0][0]), View(db, spans[-1][1])
            is_all = generated or not is_within(under, WORKSPACE_DIR)
            wanted = None if is_all else source_only(*views, under, left_out)
            return changes(db, spans, under, wanted)

        found = await store.read(read)
        report(left_out, on_generated)
        return found

    async def system_changes(
        self, since: Ref | Step, to: Ref | None = None
    ) -> SystemChanges | None:
        """What `diff` leaves out of a system, unless it is given a path there. None if nothing."""
        store = await self._store_for(since.revision if isinstance(since, Step) else to)
        return await store.read(lambda db: system_changes(db, spans_of(db, since, to)))

    async def patch(
        self,
        since: Ref | Step,
        to: Ref | None = None,
        *,
        path: PathArg | None = None,
        brief: bool = False,
        relative: bool = False,
        generated: bool = True,
        on_generated: GeneratedHandler | None = None,
    ) -> bytes:
        """The same changes as a patch for `git apply`. `relative` starts its paths at `path`.

        A `brief` one is only for reading: it leaves out binary data, and files whose content is
        the same.
        """
        from .patch import render  # Late, to keep importing the package quick.

        under = await self._subject(path)
        store = await self._store_for(since.revision if isinstance(since, Step) else to)
        left_out: list[bytes] | None = (
            None if generated or not is_within(under, WORKSPACE_DIR) else []
        )
        parts = []
        for span in await store.read(lambda db: spans_of(db, since, to)):
            async with store.reading(span[0]) as before, store.reading(span[1]) as after:
                parts.append(await render(store, before, after, under, brief, relative, left_out))
        report(left_out or [], on_generated)
        return b"".join(parts)

    async def restore(
        self,
        to: Ref,
        *,
        path: PathArg | None = None,
        force: bool = False,
        progress: ProgressHandler | None = None,
    ) -> int:
        """Put the tree, or one path, back as it was, and return the revision that this makes.

        If nothing differs it makes none, and returns the newest. Without `force`, it raises
        ForceNeededError if it would replace a file that a running command has open for writing.
        `progress` is as for `undo`.
        """
        store, guard = await self._store_for(None), await self._guard(force)
        work = partial(restore_head, store, to, path, guard=guard, may_pause=True)
        async with contextlib.AsyncExitStack() as leases:
            store.announce(revision := await large.write(store, work, progress, leases))
        return revision

    async def undo(
        self,
        step: Step | Ref | None = None,
        *,
        path: PathArg | None = None,
        force: bool = False,
        progress: ProgressHandler | None = None,
    ) -> Undo:
        """Reverse what one step changed, or only what it did to `path`, and keep all other work.

        Takes a step, or any revision that it made. By default it is the latest that changed
        something, and is neither in the background nor still running. Where later work overlaps
        it, the path stays as it is, and the version from before the step is kept as a conflict.

        Without `force`, it raises ForceNeededError if some of the changes may be another
        command's, or if a running command has one of the files open for writing.
        `progress` hears how far a large one has come, in files and directories.
        """
        store, guard = await self._store_for(None), await self._guard(force)
        work = partial(undo, store, step, path=path, guard=guard, may_pause=True)
        async with contextlib.AsyncExitStack() as leases:
            done = await large.write(store, work, progress, leases)
        store.announce(done.revision)
        return done

    async def branches(self) -> list[Branch]:
        """Every branch of the file, oldest first."""
        return await self._open_store().read(branches.listing)

    async def merge(
        self,
        name: str,
        *,
        dry_run: bool = False,
        force: bool = False,
        progress: ProgressHandler | None = None,
    ) -> Merge:
        """Bring in what the branch `name` has changed since the two last shared a revision.

        Where changes overlap, this branch keeps its version, and the other is kept as a conflict.
        `force` is as for `restore`, and `progress` as for `undo`.
        """
        if dry_run:
            snapshots.check_name(name, "branch")
            store, _ = await self._store_for(None), await self._guard(force)
            return await store.write(partial(merge, store, name, True))
        async with self._merging(name, force, progress) as done:
            if isinstance(done, Merge):
                return done
            read = self._open_store().database.read_blocking
            return await asyncio.to_thread(read, partial(with_changes, done.merge))

    @contextlib.asynccontextmanager
    async def _merging(
        self, name: str, force: bool, progress: ProgressHandler | None
    ) -> AsyncIterator[Merge | Unlisted]:
        """Merge, and keep the revisions before and after readable while the block runs."""
        snapshots.check_name(name, "branch")
        store, guard = await self._store_for(None), await self._guard(force)
        async with contextlib.AsyncExitStack() as leases:
            work = partial(merge_or_pause, store, name, guard)
            done = await large.write(store, work, progress, leases)
            store.announce((done if isinstance(done, Merge) else done.merge).revision)
            yield done

    async def delete_branch(self, name: str, *more: str, purge: bool = False) -> None:
        """Delete branches that nobody has open: all of them, or none.

        Each can be restored until its history is collected. `purge` does that now, and also takes
        a branch that is already deleted.
        """
        for each in name, *more:
            snapshots.check_name(each, "branch")
        store = self._open_store()
        await store.write(lambda db: deletion.delete(db, name, *more, purge=purge))
        with contextlib.suppress(StoreFullError):  # Collection goes on with it.
            await store.collector.free_garbage()

    async def deleted_branches(self) -> list[Branch]:
        """Those that can be restored, the last to be deleted first."""
        return await self._open_store().read(partial(branches.listing, deleted=True))

    async def restore_branch(self, name: str, *, new_name: str | None = None) -> Branch:
        """Bring back, whole, the branch of this name that was deleted last."""
        new_name = name if new_name is None else new_name
        for each in name, new_name:
            snapshots.check_name(each, "branch")

        def restore(db: Transaction) -> Branch:
            deletion.restore(db, name, new_name)
            return next(each for each in branches.listing(db) if each.name == new_name)

        return await self._open_store().write(restore)

    async def _create_branch(self, name: str, at: Ref | None) -> None:
        def create(db: Transaction) -> None:
            base = read_head(db).revision if at is None else resolve_anywhere(db, at)
            branches.create(db, name, base)

        snapshots.check_name(name, "branch")
        await (await self._store_for(at)).write(create)

    async def _fork(self, path: PathArg, at: Ref | None) -> int:
        from .._store.fork import fork

        target = os.path.abspath(os.fsdecode(path))
        store = await self._store_for(at)
        abandoned = threading.Event()
        until = None if at is None else await store.read(lambda db: resolve_anywhere(db, at))
        async with store.reading(until):
            try:
                return await asyncio.to_thread(fork, store.database, target, until, abandoned)
            finally:
                abandoned.set()

    async def conflicts(self) -> list[Conflict]:
        """Every version that lost a merge and is not yet resolved, oldest first."""
        return await self._open_store().read(conflicts.listing)

    async def read_conflict(
        self,
        conflict: Conflict | int,
        *,
        side: Literal["other", "base"] = "other",
        offset: int = 0,
        length: int | None = None,
    ) -> bytes:
        """The bytes that lost, or the target of the link that did. Takes a conflict or its id.

        With `side="base"`, it is the version that both sides started from.
        """
        if side not in ("other", "base"):
            raise ValueError(f'side must be "other" or "base", not {side!r}')
        _check_counts(offset=offset, length=length)
        read = partial(conflicts.read, conflict, side, offset, length)
        return await self._open_store().read(read)

    async def resolve(
        self,
        conflict: Conflict | int,
        keep: Literal["current", "other"] = "current",
        *,
        to: PathArg | None = None,
        force: bool = False,
    ) -> None:
        """Settle a conflict: leave the tree as it is, or give the side that lost its way.

        With `to`, the other side is put at that free path, and the current one stays too.
        `force` is as for `restore`.
        """
        if keep not in ("current", "other"):
            raise ValueError(f'keep must be "current" or "other", not {keep!r}')
        if to is not None and keep != "other":
            raise ValueError('`to` is where the other side goes, so it needs keep="other"')
        store, guard = await self._store_for(None), await self._guard(force)

        def work(db: Transaction) -> Revision:
            before, after = read_head(db).revision, resolve(store, conflict, keep, db, to)
            guard.check_unused(db, before, after)
            return after

        store.announce(await store.write(work))

    async def check(self) -> list[str]:
        """Read the whole file, and describe each problem in it. Empty when it is sound."""
        return await asyncio.to_thread(self._open_store().database.read_blocking, check)

    async def gc(self, keep: Duration | None = None) -> Collected:
        """Drop history older than `keep`, by default the retention, and free its space now."""
        duration = None if keep is None else seconds(keep, "keep")
        store = await self._store_for(None)  # A replica that has caught up holds nothing back.
        if await store.read(checkouts.listing):
            with contextlib.suppress(StoreFullError):  # Collecting is how to get room.
                await store.write(partial(_release_checkouts, duration))
        return await store.collector.collect(duration)

    async def _subject(self, path: PathArg | None) -> bytes:
        if path is None:
            return WORKSPACE_DIR
        return await self._open_store().read(lambda db: subject(db, path))

    async def _guard(self, force: bool) -> Guard:
        """Sync first, so that each file that is open is one that the store knows."""
        return Guard(
            await self._activity(), typed(force, "force", bool, "True or False"), current_mark()
        )

    async def _store_for(self, revision: Ref | None) -> Store:
        if revision is None:
            await self.sync()
        return self._open_store()


def _check_counts(**given: int | None) -> None:
    for name, value in given.items():
        if value is not None and not (isinstance(value, int) and 0 <= value <= HEAD):
            raise ValueError(f"{name} must be a whole number, zero or more, not {value!r}")


def _release_checkouts(keep: float | None, db: Transaction) -> None:
    checkouts.release_history(db, read_retention(db) if keep is None else keep)
