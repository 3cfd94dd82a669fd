"""Decides when collection runs: on request, in the background, as the file grows, and at close."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from computer_protocol.tree import Revision

from .._common.errors import StoreFullError
from . import appends, branches, collect, deletion, growth
from .collect import Pass
from .database import Database
from .space import file_size
from .transaction import MAIN, Transaction
from .view import read_head

log = logging.getLogger("computer_host")

_STEP = 0.02  # How long other writers wait for a step.
_AT_CLOSE = 0.1
_SOONEST, _LATEST = 1.0, 60.0


@dataclass(frozen=True)
class Collected:
    """How many revisions a collection dropped, and by how many bytes the file shrank."""

    revisions: int
    bytes: int


class Collector:
    """`quota` is the tree's, in bytes. `renew_leases` writes this process's newest floors."""

    def __init__(
        self, database: Database, quota: int, renew_leases: Callable[[], Awaitable[None]]
    ) -> None:
        self._database = database
        self._quota = quota
        self._renew_leases = renew_leases
        self._checked = database.used  # The bytes in use when the bound was last checked.
        self._checking = asyncio.Lock()

    async def after_write(self, growth_needed: int = growth.CHECK_EVERY) -> None:
        """Keep history in its bound. The writer waits for this, so it cannot outrun collection."""
        self._checked = min(self._checked, self._database.used)
        if self._database.used - self._checked < growth_needed:
            return
        async with self._checking:
            if self._database.used - self._checked < growth_needed:  # Another writer has done it.
                return
            try:
                await self._renew_leases()
                if work := await self._database.write(self._check_growth, durable=False):
                    for each in work, *await self._database.read(_due_on_expired):
                        await self._finish(each, pause=_STEP / 4)
            except Exception as error:  # The write has succeeded all the same.
                log.warning("could not keep history within its bound: %s", error)
            self._checked = self._database.used

    async def collect(self, keep: float | None = None) -> Collected:
        """Collect all that is older than `keep`, by default the file's retention."""
        await self._database.truncate_log()  # On a full disk, this is the room.
        await self._renew_leases()
        size = await self._database.read(file_size)
        own, revisions = await self._plan(keep), 0
        await self._expire_deleted()
        passes = [own, *await self._database.read(_due_elsewhere)]
        while passes:  # What goes on one branch may have been all that kept a merge's base.
            for each in passes:
                revisions += (await self._finish(each, _STEP / 4)).revisions
            passes = await self._database.read(partial(_due_after, own))
        return Collected(revisions, max(0, size - await self._database.read(file_size)))

    async def free_garbage(self) -> None:
        """Keep deleted branches within the bound, and give back the space of those that went."""
        await self._expire_deleted()
        for each in await self._database.read(_due_on_expired):
            await self._finish(each, pause=_STEP / 4)
        await self._finish(Pass(self._database.branch, head=Revision(-1), keep=0), pause=_STEP / 4)

    async def run_forever(self) -> None:
        wait = _SOONEST
        while True:
            await asyncio.sleep(wait)
            try:
                work = await self._plan()
                wait = min(max(work.keep / 10, _SOONEST), _LATEST)
                if await self._database.read(work.is_due):
                    await self._renew_leases()  # They lapse while a machine sleeps.
                    await self._finish(work, pause=_STEP * 4)
                for work in await self._database.read(_due_elsewhere):
                    await self._finish(work, pause=_STEP * 4)
            except Exception as error:  # Damage can raise anything, and must not end the loop.
                wait = _LATEST
                log.warning("could not collect old history: %s", error)

    async def before_close(self) -> None:
        """Take one step, so that a file that only short programs open is collected too."""
        await self.after_write(growth_needed=1)
        try:
            work = await self._plan()
            if await self._database.read(work.is_due):
                await self._database.write(lambda db: work.step(db, _AT_CLOSE), durable=False)
        except Exception as error:  # Closing has succeeded all the same.
            log.debug("could not collect old history: %s", error)

    async def _expire_deleted(self) -> None:
        def expire(db: Transaction) -> None:
            deletion.expire_beyond(db, growth.max_history(db, self._quota))

        await self._database.write(expire, durable=False)

    def _check_growth(self, db: Transaction) -> Pass | None:
        deadline = time.monotonic() + _STEP
        while appends.compact(db) and time.monotonic() < deadline:
            pass
        excess = growth.mark(db, growth.max_history(db, self._quota))
        return Pass.of_excess(db, excess) if excess else None

    async def _plan(self, keep: float | None = None) -> Pass:
        return await self._database.read(lambda db: _pass(db, keep))

    async def _finish(self, work: Pass, pause: float) -> Pass:
        def step(db: Transaction) -> tuple[Pass, bool]:
            trial = replace(work)  # The transaction may be undone, and run again.
            return trial, trial.step(db, seconds)

        seconds = _STEP
        while True:
            try:
                work, more = await self._database.write(step, durable=False)
            except StoreFullError:
                if not seconds:
                    raise
                seconds = 0.0  # The log must hold a whole step, so take the smallest there is.
                continue
            if not more:
                break
            await asyncio.sleep(pause)  # Another process can take the lock only in a pause.
        if work.vacuums:
            await self._database.truncate_log()
        return work


def _pass(db: Transaction, keep: float | None = None) -> Pass:
    keep = collect.read_retention(db) if keep is None else keep
    return Pass(db.branch, read_head(db).revision, keep)


def _due_elsewhere(db: Transaction) -> list[Pass]:
    """Main keeps the other branches to the retention too, as nobody may open one again."""
    others = branches.ids(db)[1:] if db.branch == MAIN else []
    passes = (_pass(db.on(each)) for each in others)
    return _due_on_expired(db) + [work for work in passes if work.is_due(db)]


def _due_on_expired(db: Transaction) -> list[Pass]:
    passes = (_pass(db.on(each), keep=0) for each in deletion.expired(db))
    return [work for work in passes if work.is_due(db)]


def _due_after(own: Pass, db: Transaction) -> list[Pass]:
    again = Pass(own.branch, own.head, own.keep)
    return [work for work in (*_due_on_expired(db), again) if work.finds_history(db)]
