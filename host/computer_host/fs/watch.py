"""Follows the workspace's revisions, one at a time, and reports what each changed.

Nothing is queued: the history is the queue, and a lease keeps the part that is still unread.
"""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from computer_protocol.tree import Revision

from .._common.errors import StoreError
from .._common.root import WORKSPACE_DIR
from .._common.tasks import running
from .._files.paths import PathArg, joined, resolve
from .._store import revisions
from .._store.diff import Change, concerns, deltas, describe
from .._store.store import Store
from .._store.view import Transaction, View, read_head

_REVISIONS_AT_ONCE = 64


@dataclass(frozen=True)
class WatchedChange(Change):
    """A change, and the revision that made it."""

    revision: int = 0


class FellBehindError(StoreError):
    """A watch missed the changes after `since`, up to `revision`. It can go on from there."""

    def __init__(self, since: int, revision: int) -> None:
        super().__init__(f"the watch fell behind, and missed revisions {since + 1} to {revision}")
        self.since = since
        self.revision = revision


@dataclass
class _Position:
    """The last revision that was read."""

    revision: Revision


class Watch:
    """An async iterator of changes. It ends when it, or its workspace, is closed."""

    def __init__(
        self,
        open_store: Callable[[], Store],
        path: PathArg,
        since: int | None,
        backlog: int,
        confined: bool,
    ) -> None:
        if not isinstance(backlog, int) or backlog < 1:
            raise ValueError(f"backlog must be a number of revisions, 1 or more, not {backlog!r}")
        self._open_store = open_store
        self._store = open_store()
        self._backlog = backlog
        self._top = WORKSPACE_DIR if confined else b""
        self._unread: deque[WatchedChange] = deque()
        self._closed = asyncio.Event()

        def begin(db: Transaction) -> tuple[Revision, bytes]:
            found = resolve(View(db, confined=confined), path)
            return revisions.resolve_or_head(db, since), joined(found.names)

        # The start is fixed before this returns, and so cannot be awaited.
        start, self._path = self._store.database.read_blocking(begin)
        self._position = _Position(start)
        self._hold()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WatchedChange:
        while not self._unread:
            if self._has_ended():
                raise StopAsyncIteration
            try:
                await self._advance()
            except StoreError:
                if not self._has_ended():
                    raise
        return self._unread.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._closed.set()
        self._unread.clear()
        self._keeper.cancel()
        await asyncio.wait([self._keeper])

    async def _advance(self) -> None:
        since = self._position.revision
        head, reached, found = await self._store.read(lambda db: self._read(db, since))
        self._position.revision = reached
        if found is None:
            self._keeper.cancel()
            self._hold()
            raise FellBehindError(since, head)
        self._unread.extend(found)
        if head == since:
            # If the wait fails, the next read meets the same error.
            async with running(self._store.wait_beyond(head), self._closed.wait()) as waits:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)

    def _read(
        self, db: Transaction, since: Revision
    ) -> tuple[Revision, Revision, list[WatchedChange] | None]:
        """The head, the revision reached, and the changes on the way unless they are missed."""
        head, reached = read_head(db).revision, since
        if head - since > self._backlog or not revisions.is_kept(db, since):
            return head, head, None
        found: list[WatchedChange] = []
        while reached < min(head, since + _REVISIONS_AT_ONCE) and len(found) < 1000:
            reached = Revision(reached + 1)
            if not revisions.is_kept(db, reached):
                return head, head, None
            made = deltas(db, Revision(reached - 1), reached, self._top)
            changes = describe(each for each in made if concerns(each, self._path))
            found += [WatchedChange(**vars(each), revision=reached) for each in changes]
        return head, reached, found

    def _hold(self) -> None:
        self._keeper = asyncio.create_task(_keep(self._store, self._position, self._backlog))
        weakref.finalize(self, _cancel, self._keeper)

    def _has_ended(self) -> bool:
        try:
            return self._closed.is_set() or self._open_store() is not self._store
        except StoreError:
            return True


async def _keep(store: Store, position: _Position, backlog: int) -> None:
    """Keep the unread revisions from collection, until there are too many."""
    with contextlib.suppress(StoreError):
        async with store.lease(position.revision) as lease:
            head = position.revision
            while head - position.revision <= backlog:
                lease.floor = position.revision
                head = await store.wait_beyond(head)


def _cancel(task: "asyncio.Task[None]") -> None:
    with contextlib.suppress(RuntimeError):  # Its loop is closed.
        task.get_loop().call_soon_threadsafe(task.cancel)
