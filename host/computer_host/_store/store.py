"""An open workspace file: edits of the head, leases, and notice of new revisions."""

import asyncio
import contextlib
import errno
import fcntl
import logging
import os
import struct
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from computer_protocol import limits
from computer_protocol.chunking import Chunk
from computer_protocol.messages import Room
from computer_protocol.tree import Revision

from .._common.errors import StoreError, StoreFullError
from .._common.tasks import Tasks
from . import branches, leases, meta
from .collector import Collector
from .database import Database, ReadOnlyError
from .edit import Edit
from .publish import Cause, publish
from .revisions import require_kept
from .transaction import Transaction
from .view import HEAD, Head, View, read_head

T = TypeVar("T")

log = logging.getLogger("computer_host")

LEASE_LIFETIME = 900.0
_RENEW_EVERY = 120.0
_POLL_EVERY = 0.2
_LOCATE_EVERY = 1.0


@dataclass(frozen=True)
class Quota:
    bytes: int = limits.MAX_ID
    files: int = limits.MAX_ID

    @classmethod
    def of(cls, *most: int | None) -> "Quota":
        """From bytes and files, where None is no limit."""
        return cls(*(limits.MAX_ID if each is None else each for each in most))

    def bounds(self) -> list[int | None]:
        return [None if each == limits.MAX_ID else each for each in (self.bytes, self.files)]

    def room(self, head: Head) -> Room:
        return Room(max(0, self.bytes - head.bytes), max(0, self.files - head.files))


@dataclass
class Lease:
    """Keeps history from `floor` on, and the chunks staged under `id`. The floor may be raised."""

    id: int
    floor: Revision
    lifetime: float = LEASE_LIFETIME


class Store:
    """`retention` and `max_history` are stored in the file, so every program keeps to them.

    So is the saved quota, which holds unless `quota` has a size of its own.
    """

    collector: Collector

    def __init__(
        self,
        path: str,
        quota: Quota,
        *,
        branch: str = branches.MAIN_NAME,
        retention: float | None = None,
        max_history: int | None = None,
    ) -> None:
        self.path = path
        self.branch = branch
        self.quota = quota
        self.workspace_id = ""
        self.database = Database(path)
        self.read = self.database.read
        self.leases: dict[int, Lease] = {}
        self.listeners: list[Callable[[Revision], None]] = []  # Each hears of every newer revision.
        self._claims = contextlib.ExitStack()
        self._settings = {"retention": retention, "max_history": max_history}
        self._revision = Revision(0)
        self._advanced = asyncio.Event()
        self._followers = 0
        self._followed = asyncio.Event()
        self._tasks = Tasks()

    async def open(self) -> None:
        if self.branch != branches.MAIN_NAME and not os.path.lexists(self.path):
            raise StoreError(f"there is no workspace at {self.path}, and so no {self.branch!r}")
        await self.database.open()
        try:
            if self.quota.bytes == limits.MAX_ID:
                saved = await self.read(lambda db: meta.get(db, "quota"))
                self.quota = Quota.of(saved, self.quota.files)
            self.collector = Collector(self.database, self.quota.bytes, self.renew_leases)

            if self.branch != branches.MAIN_NAME:
                await self._enter_branch()
            self.workspace_id = await self.read(lambda db: meta.get(db, "workspace"))
            for key, value in self._settings.items():
                if value is not None and not self.database.read_only:
                    await self._set(key, value)
        except BaseException:
            with self._claims:
                await self.database.close()
            raise
        duties = [self._poll]
        if not self.database.read_only:
            duties += [self._renew_forever, self._watch_location, self.collector.run_forever]
        for duty in duties:
            self._tasks.spawn(duty())

    async def close(self) -> None:
        await self._tasks.cancel()
        try:
            for lease in list(self.leases.values()):
                await self.release(lease)
            await self.collector.before_close()
        finally:
            self._advanced.set()  # Followers wake, and find it closed.
            with self._claims:
                await self.database.close()

    def claim_machine(self) -> bool:
        """Be the one process that runs this branch's machine, until closed. False if another is.

        The claim is on the file, so it holds between users and containers that share nothing else.
        """
        if self.database.read_only or not hasattr(fcntl, "F_OFD_SETLK"):
            return True
        # Closing the database or its index would drop SQLite's locks. It has none on its log.
        log_file = self._claims.enter_context(open(f"{self.path}-wal", "r+b"))  # noqa: SIM115
        one_byte = struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, self.database.branch, 1, 0)
        try:
            fcntl.fcntl(log_file, fcntl.F_OFD_SETLK, one_byte)
        except BlockingIOError:
            return False
        return True

    async def write(
        self, work: Callable[[Transaction], T], *, durable: bool = True, graft: str | None = None
    ) -> T:
        """Run `work` atomically, as `Database.write` does."""
        value = await self.database.write(work, durable=durable, graft=graft)
        if durable:  # The rest only prepare one, as by staging its chunks.
            await self.collector.after_write()
        return value

    async def revision(self) -> Revision:
        """The head, read from the file, as another process may have moved it."""
        head = await self.read(read_head)
        self.announce(head.revision)
        return head.revision

    async def edit(
        self, work: Callable[[Edit], T], cause: Cause, supplied: Mapping[bytes, Chunk] | None = None
    ) -> T:
        """Apply `work` to the head, durably and within the quotas, as one revision."""
        value, revision = await self.write(lambda db: self.apply(db, work, cause, supplied))
        self.announce(revision)
        return value

    def apply(
        self,
        db: Transaction,
        work: Callable[[Edit], T],
        cause: Cause,
        supplied: Mapping[bytes, Chunk] | None = None,
        complete: Callable[[Head, Head], Head] | None = None,
    ) -> tuple[T, Revision]:
        """`edit`, as part of a larger write. The caller announces the revision that it returns.

        `complete` gets the heads before and after, and may add to the second.
        """
        before = read_head(db)
        edit = Edit(View(db), before.next_id)
        value = work(edit)
        edit.give_owners()
        after = publish(db, edit, cause, supplied or {})
        after = complete(before, after) if complete else after
        if excess := over_quota(before, after, self.quota.room(before)):
            raise OSError(errno.ENOSPC, f"No space left: {excess}")
        return value, after.revision

    def announce(self, revision: Revision) -> None:
        """Wake those who wait for a revision this new."""
        if revision > self._revision:
            self._revision = revision
            self._advanced.set()
            self._advanced = asyncio.Event()
            for listener in self.listeners:
                listener(revision)

    async def wait_beyond(self, revision: Revision) -> Revision:
        """Wait until any process has made a later revision, and return the newest known."""
        self._followers += 1
        self._followed.set()
        try:
            while self._revision <= revision:
                advanced = self._advanced
                await advanced.wait()
                if advanced is self._advanced:
                    raise StoreError(f"the workspace {self.path} is closed")
            return self._revision
        finally:
            self._followers -= 1

    @contextlib.asynccontextmanager
    async def lease(self, floor: Revision | None = None) -> AsyncIterator[Lease]:
        """Keep history from `floor` on, by default from the head, while the block runs."""

        def acquire(db: Transaction) -> Lease:
            db, start = db.locate(_kept_or_head(db, floor))  # Collection cannot come in between.
            return Lease(leases.acquire(db, start, LEASE_LIFETIME), start)

        lease = await self.write(acquire, durable=False)
        self.leases[lease.id] = lease
        try:
            yield lease
        finally:
            await self.release(lease)

    @contextlib.asynccontextmanager
    async def reading(self, revision: Revision | None = None) -> AsyncIterator[Revision]:
        """Keep a revision, by default the head, readable over many reads, and give its number."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                number = (await stack.enter_async_context(self.lease(revision))).floor
            except (StoreFullError, ReadOnlyError):  # Files stay readable with no lease.
                number = await self.read(lambda db: _kept_or_head(db, revision))
            yield number if revision is None else revision

    async def release(self, lease: Lease) -> None:
        if self.leases.pop(lease.id, None):
            with contextlib.suppress(StoreError):  # It will expire instead.
                await self.write(lambda db: leases.release(db, lease.id), durable=False)

    async def renew_leases(self) -> None:
        """Write this process's leases, with their newest floors, to the file."""

        def renew(db: Transaction) -> None:
            for lease in held:
                leases.renew(db, lease.id, lease.lifetime, lease.floor)

        if held := list(self.leases.values()):
            await self.write(renew, durable=False)

    async def _enter_branch(self) -> None:
        def hold(db: Transaction) -> tuple[int, int]:
            db = db.on(branches.find(db, self.branch))
            return db.branch, branches.hold_open(db, holder, LEASE_LIFETIME)

        holder = self._claims.enter_context(branches.holding())
        try:
            self.database.branch, lease = await self.write(hold, durable=False)
            self.leases[lease] = Lease(lease, HEAD)
        except (StoreFullError, ReadOnlyError):
            self.database.branch = await self.read(lambda db: branches.find(db, self.branch))

    async def _set(self, key: str, value: float) -> None:
        if value != await self.read(lambda db: meta.get(db, key)):
            await self.write(lambda db: meta.put(db, key, value))

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            try:
                await self.renew_leases()
            except StoreError as error:
                log.warning("could not renew leases: %s", error)

    async def _watch_location(self) -> None:
        """A moved file lacks what is in its log. Do not leave that to a close that may not come."""
        with contextlib.suppress(StoreError, OSError):
            while True:
                await asyncio.sleep(_LOCATE_EVERY)
                await self.database.check_location()

    async def _poll(self) -> None:
        while True:
            await self._followed.wait()
            await asyncio.sleep(_POLL_EVERY)
            with contextlib.suppress(StoreError):
                await self.revision()
            if not self._followers:
                self._followed.clear()


def _kept_or_head(db: Transaction, revision: Revision | None) -> Revision:
    return read_head(db).revision if revision is None else require_kept(db, revision)


def over_quota(before: Head, after: Head, room: Room) -> str:
    """Which quota the step from one head to the next outgrew, or an empty string."""
    if after.bytes - before.bytes > room.bytes:
        return f"the workspace's quota leaves room for {room.bytes} more bytes"
    if after.files - before.files > room.files:
        return f"the workspace's quota leaves room for {room.files} more files"
    return ""
