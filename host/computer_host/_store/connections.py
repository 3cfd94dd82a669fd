"""Opens SQLite connections, runs functions on their threads, and explains their errors."""

import asyncio
import contextlib
import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from threading import Thread
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast
from urllib.parse import quote

from .._common.errors import StoreError, StoreFullError

if TYPE_CHECKING:
    import aiosqlite

T = TypeVar("T")

SQLITE_VERSION: Final = sqlite3.sqlite_version

_LOCK_WAIT = 60.0


class _Connection(sqlite3.Connection):
    def executescript(self, script: Any, /) -> Any:
        """aiosqlite calls this on its thread. Here a script is a function of the connection."""
        script(self)


def connect(path: str, mode: str) -> sqlite3.Connection:
    address = f"file:{quote(os.fsencode(path))}?mode={mode}"
    return _Connection(
        address,
        uri=True,
        isolation_level=None,
        timeout=_LOCK_WAIT,
        check_same_thread=False,
        cached_statements=512,
    )


@contextlib.contextmanager
def connect_to_read(path: str) -> Iterator[sqlite3.Connection]:
    """A connection that creates no file, so that it works on a read-only disk."""
    has_log, has_index = (os.path.exists(path + suffix) for suffix in ("-wal", "-shm"))
    if has_log and has_index:
        with contextlib.closing(connect(path, "ro")) as db:
            yield db
        return
    # No program has it open, and we can take no lock that would tell one to wait for us.
    modified = os.stat(path).st_mtime_ns
    mode = "ro&vfs=unix-none" if has_log else "ro&immutable=1"
    with contextlib.closing(connect(path, mode)) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # It keeps the log's index in memory.
        try:
            yield db
        finally:
            if os.stat(path).st_mtime_ns != modified:
                raise StoreError(f"another program wrote to {path} as it was read: try again")


async def start(connector: Callable[[], sqlite3.Connection]) -> "aiosqlite.Connection":
    """Open a connection off the event loop, and give it a thread of its own."""
    import aiosqlite

    db = await asyncio.to_thread(connector)  # If aiosqlite's own attempt fails, its thread lingers.
    created: list[aiosqlite.Connection] = []
    # A workspace that is left open must not keep the interpreter from exiting. A thread is a
    # daemon if the thread that creates it is one, so that is where aiosqlite creates its own.
    creator = Thread(target=lambda: created.append(aiosqlite.Connection(lambda: db, 1)))
    creator.daemon = True
    creator.start()
    creator.join()
    return await created[0]


async def run(connection: "aiosqlite.Connection", work: Callable[[sqlite3.Connection], T]) -> T:
    """Run a whole function in one hop to the thread, as a hop costs more than a query."""
    results: list[T] = []
    await connection.executescript(cast(str, lambda db: results.append(work(db))))
    return results.pop()


def explain(error: sqlite3.Error, path: str) -> StoreError:
    if is_full(error):
        return full(path)
    code = getattr(error, "sqlite_errorcode", 0)
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} is not a workspace file")
    if code & 0xFF == sqlite3.SQLITE_BUSY:
        return StoreError(f"another process kept {path} locked for {_LOCK_WAIT:.0f} s")
    return StoreError(f"{path}: {error}")


def is_full(error: Exception | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    in_sqlite = code & 0xFF == sqlite3.SQLITE_FULL or code == sqlite3.SQLITE_IOERR_SHMSIZE
    return in_sqlite or isinstance(error, StoreFullError)


def full(path: str) -> StoreFullError:
    return StoreFullError(errno.ENOSPC, "No space left on the workspace's disk", path)
