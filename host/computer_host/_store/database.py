"""Runs whole functions in SQLite transactions, each at the cost of one thread hop.

Reads have their own connection, so they never wait for a write. Writes that queue up share one
transaction and one fsync, and each is undone alone if it raises.
"""

import contextlib
import errno
import os
import sqlite3
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread
from typing import Any, TypeVar, cast
from urllib.parse import quote

import aiosqlite

from .._common.errors import StoreError, StoreFullError
from . import schema, space

T = TypeVar("T")

SQLITE_VERSION = sqlite3.sqlite_version

_LOCK_WAIT = 60.0
_LARGEST_GROUP = 256
_open: list[str] = []


@dataclass
class _Write:
    work: Callable[[sqlite3.Connection], Any]
    durable: bool
    done: bool = False
    value: Any = None
    error: Exception | None = None


class _Connection(sqlite3.Connection):
    def executescript(self, script: Any, /) -> Any:
        """aiosqlite calls this on its thread. Here a script is a function of the connection."""
        script(self)


async def _start(connect: Callable[[], sqlite3.Connection]) -> aiosqlite.Connection:
    # A workspace that is left open must not keep the interpreter from exiting. A thread is a
    # daemon if the thread that creates it is one, so that is where aiosqlite creates its own.
    created: list[aiosqlite.Connection] = []
    creator = Thread(target=lambda: created.append(aiosqlite.Connection(connect, 1)), daemon=True)
    creator.start()
    creator.join()
    return await created[0]


class Database:
    _writer: aiosqlite.Connection
    _reader: aiosqlite.Connection

    def __init__(self, path: str) -> None:
        self.path = path
        self._connections = contextlib.AsyncExitStack()
        self._queue: deque[_Write] = deque()
        self._durable = True
        self._closed = False

    async def open(self) -> None:
        self._check_location()
        _open.append(self.path)
        self._connections.callback(_open.remove, self.path)
        try:
            self._writer = await _start(lambda: connect(self.path, "rwc"))
            self._connections.push_async_callback(self._writer.close)
            await self._run(self._writer, self._prepare)
            self._reader = await _start(lambda: connect(self.path, "rw"))
            self._connections.push_async_callback(self._reader.close)
        except BaseException as error:
            await self.close()
            if isinstance(error, sqlite3.Error):
                raise explain(error, self.path) from error
            raise

    async def close(self) -> None:
        self._closed = True
        await self._connections.aclose()

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on one consistent state of the file."""
        return await self._run(self._reader, lambda db: _in_transaction(db, work))

    def read_blocking(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`read`, on the calling thread and on a connection of its own. It waits for no writer."""
        try:
            with contextlib.closing(connect(self.path, "ro")) as db:
                return _in_transaction(db, work)
        except sqlite3.Error as error:
            raise explain(error, self.path) from error

    async def write(self, work: Callable[[sqlite3.Connection], T], *, durable: bool = True) -> T:
        """Run `work` atomically. Unless `durable`, a power cut may undo it."""
        write = _Write(work, durable)
        self._queue.append(write)
        await self._run(self._writer, lambda db: self._drain(db, write))
        if isinstance(write.error, sqlite3.Error):
            raise explain(write.error, self.path) from write.error
        if write.error:
            raise write.error
        return cast(T, write.value)

    async def maintain(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on the writing connection, outside any transaction."""
        return await self._run(self._writer, work)

    async def _run(
        self, worker: aiosqlite.Connection, work: Callable[[sqlite3.Connection], T]
    ) -> T:
        if self._closed:
            raise StoreError(f"the workspace {self.path} is closed")
        results: list[T] = []
        try:
            await worker.executescript(cast(str, lambda db: results.append(work(db))))
            return results.pop()
        except sqlite3.Error as error:
            raise explain(error, self.path) from error

    def _drain(self, db: sqlite3.Connection, until: _Write) -> None:
        while not until.done:
            group = [self._queue.popleft() for _ in range(min(len(self._queue), _LARGEST_GROUP))]
            if self._commit(db, group):
                continue
            if lacked_room := _is_full(group[0].error):
                with contextlib.suppress(sqlite3.Error):
                    space.truncate_log(db)  # It may hold nothing but content that was given up.
            if lacked_room or len(group) > 1:
                for write in group:  # So that one write too large for the disk fails alone.
                    self._commit(db, [write])

    def _commit(self, db: sqlite3.Connection, group: list[_Write]) -> bool:
        try:
            durable = any(write.durable for write in group)
            if durable != self._durable:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            db.execute("BEGIN IMMEDIATE")
            before = space.measure(db)
            if len(group) == 1:  # A savepoint would copy every page that it touches.
                group[0].value, group[0].error = group[0].work(db), None
            else:
                for write in group:
                    _attempt(db, write)
            if not space.leaves_room(self.path, before, space.measure(db)):
                raise _full(self.path)
            db.execute("COMMIT")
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
        db.execute("PRAGMA wal_autocheckpoint = 4096")
        db.execute(f"PRAGMA journal_size_limit = {48 << 20}")

    def _check_location(self) -> None:
        folder = os.path.dirname(self.path)
        if os.path.isdir(self.path):
            problem = "it is a directory"
        elif not os.path.isdir(folder):
            problem = f"the directory {folder} does not exist"
        elif os.path.exists(self.path) and not os.path.isfile(self.path):
            problem = "it is not a regular file"
        elif not os.access(self.path if os.path.exists(self.path) else folder, os.W_OK):
            problem = "this user may not write to it"
        else:
            return
        raise StoreError(f"cannot open the workspace {self.path}: {problem}")


def connect(path: str, mode: str) -> sqlite3.Connection:
    address = f"file:{quote(os.fsencode(path))}?mode={mode}"
    return _Connection(address, uri=True, isolation_level=None, timeout=_LOCK_WAIT)


def open_inodes() -> set[tuple[int, int]]:
    """The device and inode of each file that SQLite has open for a workspace in this process."""
    paths = [path + suffix for path in _open for suffix in ("", "-wal", "-shm")]
    return {(each.st_dev, each.st_ino) for each in map(os.stat, filter(os.path.exists, paths))}


def explain(error: sqlite3.Error, path: str) -> StoreError:
    if _is_full(error):
        return _full(path)
    code = getattr(error, "sqlite_errorcode", 0)
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} is not a workspace file")
    if code & 0xFF == sqlite3.SQLITE_BUSY:
        return StoreError(f"another process kept {path} locked for {_LOCK_WAIT:.0f} s")
    return StoreError(f"{path}: {error}")


def _is_full(error: Exception | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    in_sqlite = code & 0xFF == sqlite3.SQLITE_FULL or code == sqlite3.SQLITE_IOERR_SHMSIZE
    return in_sqlite or isinstance(error, StoreFullError)


def _full(path: str) -> StoreFullError:
    return StoreFullError(errno.ENOSPC, "No space left on the workspace's disk", path)


def _in_transaction(db: sqlite3.Connection, work: Callable[[sqlite3.Connection], T]) -> T:
    db.execute("BEGIN")
    try:
        return work(db)
    finally:
        db.rollback()


def _attempt(db: sqlite3.Connection, write: _Write) -> None:
    db.execute("SAVEPOINT one")
    try:
        write.value, write.error = write.work(db), None
    except sqlite3.Error:
        raise  # SQLite may already have undone the whole transaction.
    except Exception as error:
        write.error = error
        db.execute("ROLLBACK TO one")
    db.execute("RELEASE one")
