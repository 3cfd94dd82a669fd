"""The branch that builds run on, which is also their cache.

All stages of all builds take turns on it. The root after each instruction is one of its revisions,
and a record leads from the instruction to that. So the cache is bounded and collected as any
history is, and deleting the branch empties it.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Final

from computer_protocol.tree import Revision

from ..._common.authors import new_step_id
from ..._history.restore import restore_head
from ..._store import branches, meta
from ..._store.edit import Edit
from ..._store.publish import Cause
from ..._store.record_lock import RecordLock
from ..._store.records import Records
from ..._store.revisions import RevisionError, is_kept
from ..._store.store import Store
from ..._store.transaction import MAIN, Transaction, branch_named
from ..._store.view import View, read_head
from .. import install
from ..description import System, SystemImageError

NAME: Final = "system-build"
_LOCK_LIFETIME: Final = 20.0
_MARK: Final = "builds"
_EMPTY: Final = Revision(0)


class BuildBranch:
    """Each revision that it gives is kept until it is closed."""

    def __init__(self, store: Store, leases: contextlib.AsyncExitStack) -> None:
        self.store, self._leases = store, leases
        self._records = Records(lambda: store, "builds")
        self.lock = RecordLock(self._records, "lock ", _LOCK_LIFETIME)

    async def find(self, key: str) -> Revision | None:
        if (found := await self._records.get(key)) is None:
            return None
        try:
            return (
                await self._leases.enter_async_context(self.store.lease(Revision(int(found))))
            ).floor
        except RevisionError:
            return None

    async def note(self, key: str, revision: Revision) -> None:
        await self.lock.update({key: str(revision).encode()})

    async def return_to(self, revision: Revision) -> None:
        if await self.store.revision() != revision:
            self.store.announce(
                await self.store.write(partial(restore_head, self.store, revision, None))
            )

    async def change(
        self, begin: Callable[[Transaction], Callable[[Edit], bool]], system: System, title: str
    ) -> Revision:
        """`begin` gives the work, which is called until it returns False."""
        cause = Cause("write", title, new_step_id())

        def transaction(db: Transaction) -> Revision:
            install.apply(self.store, db, begin(db), system, cause)
            return read_head(db).revision

        self.store.announce(revision := await self.store.write(transaction))
        return revision

    def view(self, db: Transaction, revision: Revision) -> View:
        """`db` may be any branch's."""
        return View(db.on(self.store.database.branch), revision, confined=False)


@contextlib.asynccontextmanager
async def held(store: Store) -> AsyncIterator[BuildBranch]:
    """Waits for any other build in this workspace file to end."""
    if store.branch == NAME:
        raise SystemImageError(f"the branch {NAME} is for builds to run on: build from another")
    await store.write(_create)
    async with contextlib.AsyncExitStack() as stack:
        await (own := Store(store.path, store.quota, branch=NAME)).open()
        stack.push_async_callback(own.close)
        branch = BuildBranch(own, stack)
        await stack.enter_async_context(branch.lock.held())
        await stack.enter_async_context(own.lease())
        yield branch


def _create(db: Transaction) -> None:
    if (found := branch_named(db, NAME)) is None:
        main = db.on(MAIN)  # A branch keeps its base for good, so an empty one is best.
        branches.create(main, NAME, _EMPTY if is_kept(main, _EMPTY) else read_head(main).revision)
        meta.put(db.on(branches.find(db, NAME)), _MARK, 1)
    elif not meta.get(db.on(found), _MARK):
        raise SystemImageError(f"builds need the name {NAME} for a branch, and one of yours has it")
