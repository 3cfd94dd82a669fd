"""Runs whole functions in SQLite transactions, each at the cost of one thread hop.

Reads have their own connection, so they never wait for a write. Writes that queue up share one
transaction and one fsync, and each is undone alone if it raises.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from urllib.parse import quote

import aiosqlite

from .._common.errors import StoreError
from . import connections, growth, location, migrate, schema, space
from .checkpoints import Checkpointer
from .connections import connect, explain, full, is_full
from .location import Location
from .transaction import MAIN, Transaction

T = TypeVar("T")

log = logging.getLogger("computer_host")

_LARGEST_GROUP = 256
_RESCUE_WAIT = 10.0


class ReadOnlyError(StoreError):
    """The file can be read and not written: it is read-only, or was moved while open."""


@dataclass
class _Write:
    work: Callable[[Transaction], Any]
    durable: bool
    done: bool = False
    value: Any = None
    error: Exception | None = None


class Database:
    """`used` is the size of the pages in use, as of this connection's latest transaction.

    Work sees the file as `branch` does.
    """

    _writer: aiosqlite.Connection
    _reader: aiosqlite.Connection
    _location: Location
    _checkpointer: Checkpointer

    def __init__(self, path: str) -> None:
        self.path = path
        self.branch = MAIN
        self.read_only = False
        self._readable = path  # Or an upgraded copy, if it is read-only and of an old format.
        self.used = 0
        self._connections = contextlib.AsyncExitStack()
        self._queue: deque[_Write] = deque()
        self._durable = True
        self._closed = False
        self._moved = ""  # What happened to the file, and where the data is.
        self._copied = False

    async def open(self) -> None:
        self._check_path()
        self.read_only = not location.is_writable(self.path)
        try:
            with self._explained():
                await (self._open_to_read() if self.read_only else self._open_to_write())
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self._closed = True
        with self._explained():
            await self._connections.aclose()

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on one consistent state of the file."""
        if self.read_only:  # A connection that took no lock would miss other programs' writes.
            return await asyncio.to_thread(self.read_blocking, work)
        return await self._run(
            self._reader, lambda db: _in_transaction(Transaction(db, self.branch), work)
        )

    def read_blocking(self, work: Callable[[Transaction], T]) -> T:
        """`read`, on the calling thread and on a connection of its own. It waits for no writer."""
        with self._explained(), self.connect_to_read() as db:
            return _in_transaction(Transaction(db, self.branch), work)

    def connect_to_read(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        self._check_open()
        if not (os.path.exists(self.path) if self.read_only else self._location.is_intact()):
            raise StoreError(self._moved or f"{self.path} was moved or deleted while it was open")
        return connections.connect_to_read(self._readable)

    async def write(
        self, work: Callable[[Transaction], T], *, durable: bool = True, graft: str | None = None
    ) -> T:
        """Run `work` atomically. Unless `durable`, a power cut may undo it.

        `graft` is a temporary database, which it can read under that name.
        """
        self._check_writable()
        write = _Write(work, durable)
        if graft:
            await self._run(self._writer, lambda db: self._commit_beside(db, write, graft))
        else:
            self._queue.append(write)
            await self._run(self._writer, lambda db: self._drain(db, write))
        if isinstance(write.error, sqlite3.Error):
            raise explain(write.error, self.path) from write.error
        if write.error:
            raise write.error
        return cast(T, write.value)

    async def truncate_log(self) -> None:
        self._check_writable()
        await self._run(self._writer, lambda _: self._checkpointer.truncate())

    async def check_location(self) -> None:
        """If the file was moved, rescue what is in its log now, and raise as a write would."""
        await self._run(self._writer, self._check_location)

    def moved_whole(self) -> str | None:
        """Its new path, if its log and index have moved with it, as when their folder is moved."""
        path = self._location.find_database()
        return path if path and path != self.path and self._location.is_at(path) else None

    async def _open_to_read(self) -> None:
        self._location = Location(self.path, writing=False)
        self._connections.callback(self._location.forget)
        try:
            if await self.read(lambda db: schema.is_blank(db.connection, self.path)):
                raise StoreError(f"{self.path} is not a workspace file: it is empty, and read-only")
        except schema.OldFormatError:
            import tempfile

            folder = self._connections.enter_context(tempfile.TemporaryDirectory())
            self._readable = os.path.join(folder, "upgraded.db")
            await asyncio.to_thread(migrate.upgraded_copy, self.path, self._readable)

    async def _open_to_write(self) -> None:
        with_writer = contextlib.ExitStack()  # What must be closed on the writer's thread.

        def connect_writer(is_upgraded: bool = False) -> sqlite3.Connection:
            with location.opening(self.path), contextlib.ExitStack() as on_error:
                location.create(self.path)
                db = on_error.enter_context(contextlib.closing(connect(self.path, "rwc")))
                is_new = is_upgraded or not os.path.getsize(self.path)
                self._prepare(db)
                location.make_private(self.path, keep_group=not is_new)
                self._location = Location(self.path, writing=True)
                on_error.pop_all()
                return db

        def add_checkpointer(db: sqlite3.Connection) -> None:
            assert self._location.log
            descriptor = with_writer.enter_context(self._location.log).fileno()
            lock = with_writer.enter_context(contextlib.closing(connect(self.path, "rw")))
            self._checkpointer = Checkpointer(db, _attached(lock), descriptor)
            with_writer.callback(self._check_location_at_close, db)

        try:
            writer = await connections.start(connect_writer)
        except schema.OldFormatError:
            await asyncio.to_thread(migrate.upgrade, self.path)
            writer = await connections.start(lambda: connect_writer(is_upgraded=True))
        self._writer = writer
        self._connections.callback(self._location.forget)
        self._connections.push_async_callback(writer.close)
        self._connections.push_async_callback(
            connections.run, writer, lambda _: with_writer.close()
        )
        await self._run(writer, add_checkpointer)
        self._reader = await connections.start(lambda: _attached(connect(self.path, "rw")))
        self._connections.push_async_callback(self._reader.close)

    async def _run(
        self, connection: aiosqlite.Connection, work: Callable[[sqlite3.Connection], T]
    ) -> T:
        self._check_open()
        try:
            return await connections.run(connection, work)
        except sqlite3.Error as error:
            raise explain(error, self.path) from error

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise explain(error, self.path) from error
        except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes.
            raise StoreError(f"{self.path} is damaged: {error.object!r}") from None

    def _drain(self, db: sqlite3.Connection, until: _Write) -> None:
        while not until.done:
            group = [self._queue.popleft() for _ in range(min(len(self._queue), _LARGEST_GROUP))]
            if self._commit(db, group):
                continue
            if lacked_room := is_full(group[0].error):
                with contextlib.suppress(sqlite3.Error):
                    self._checkpointer.truncate()  # It may hold only content that was given up.
            if lacked_room or len(group) > 1:
                for write in group:  # So that one write too large for the disk fails alone.
                    self._commit(db, [write])

    def _commit_beside(self, db: sqlite3.Connection, write: _Write, path: str) -> None:
        _detach(db)
        db.execute("ATTACH ? AS graft", (f"file:{quote(os.fsencode(path))}?mode=ro&immutable=1",))
        try:
            os.unlink(path)  # So that a kill leaves nothing behind.
            self._commit(db, [write])
        finally:
            _detach(db)

    def _commit(self, db: sqlite3.Connection, group: list[_Write]) -> bool:
        try:
            self._check_location(db)
            durable = any(write.durable for write in group)
            if durable != self._durable:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            db.execute("BEGIN IMMEDIATE")
            before, transaction = space.measure(db), Transaction(db, self.branch)
            transaction.require_branch()
            if len(group) == 1:  # A savepoint would copy every page that it touches.
                group[0].value, group[0].error = group[0].work(transaction), None
            else:
                for write in group:
                    _attempt(transaction, write)
            if not space.leaves_room(self.path, before, after := space.measure(db)):
                raise full(self.path)
            growth.note_growth(transaction, after.used - before.used)
            db.execute("COMMIT")
            self.used = after.used
            self._check_location(db)
            self._checkpointer.after_commit(0 if durable else after.used - before.used)
            return True
        except Exception as error:
            for write in group:
                write.error = error
            db.rollback()
            return False
        finally:
            for write in group:
                write.done = True

    def _prepare(self, db: sqlite3.Connection) -> None:
        schema.prepare(db, self.path)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk.
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("PRAGMA temp_store = MEMORY")  # So that a write needs no disk but its own.
        db.execute("PRAGMA cache_size = -16384")
        self.used = space.measure(db).used

    def _check_location(self, db: sqlite3.Connection) -> None:
        if not self._moved and not self._location.is_intact():
            self._rescue(db)
            log.warning("%s", self._moved)
        if self._moved:
            raise ReadOnlyError(self._moved)

    def _check_location_at_close(self, db: sqlite3.Connection) -> None:
        """Closing succeeds if the data is in the file, wherever that now is."""
        if not self._copied and (self._moved or not self._location.is_intact()):
            self._rescue(db)  # Even a second time, as the moved file may have been deleted since.
        if self._copied:
            raise StoreError(self._moved)

    def _rescue(self, db: sqlite3.Connection) -> None:
        """Get all that is stored into one file that has a name."""
        event = (
            f"the workspace {self.path}, or its -wal or -shm file, was moved, deleted or replaced "
            "while it was open"
        )
        try:
            home = self._location.find_database()
            complete = bool(home) and self._checkpointer.run(_RESCUE_WAIT)
            if complete or not home:
                self._location.remove_orphans()
            if not complete:
                home, self._copied = self._location.save_copy(db), True
        except (OSError, sqlite3.Error) as error:
            raise ReadOnlyError(
                f"{event}, and saving its data failed: {error}. Files can be read until it is "
                "closed, and each write tries to save it again"
            ) from error
        self._moved = f"{event}. All that was stored is in {home}: close this one, and open that"

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"the workspace {self.path} is closed")

    def _check_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError(
                f"the workspace {self.path} is read-only: this user may not write to the file, "
                "or to its directory. A fork of it can be changed"
            )

    def _check_path(self) -> None:
        folder = os.path.dirname(self.path)
        if os.path.isdir(self.path):
            problem = "it is a directory"
        elif not os.path.isdir(folder):
            problem = f"the directory {folder} does not exist"
        elif os.path.exists(self.path) and not os.path.isfile(self.path):
            problem = "it is not a regular file"
        elif not os.path.exists(self.path) and not os.access(folder, os.W_OK):
            problem = "this user may not write to its directory"
        elif os.path.exists(self.path) and not os.access(self.path, os.R_OK):
            problem = "this user may not read it"
        else:
            return
        raise StoreError(f"cannot open the workspace {self.path}: {problem}")


def _attached(db: sqlite3.Connection) -> sqlite3.Connection:
    """SQLite opens the log at the first read, by a name that may by then be another file's."""
    space.pragma(db, "user_version")
    return db


def _detach(db: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.OperationalError):  # There is none, or a cursor still has it.
        db.execute("DETACH graft")


def _in_transaction(db: Transaction, work: Callable[[Transaction], T]) -> T:
    db.execute("BEGIN")
    try:
        db.require_branch()
        return work(db)
    finally:
        db.connection.rollback()


def _attempt(db: Transaction, write: _Write) -> None:
    db.execute("SAVEPOINT one")
    try:
        write.value, write.error = write.work(db), None
    except sqlite3.Error:
        raise  # SQLite may already have undone the whole transaction.
    except Exception as error:
        write.error = error
        db.execute("ROLLBACK TO one")
    db.execute("RELEASE one")
