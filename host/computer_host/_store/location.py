"""Notices when an open workspace's files are moved, deleted or replaced.

SQLite works through descriptors, so it goes on committing to a log that no longer lies beside its
database, where no later program will look. And it finds a log by name, so a program that opens the
path meanwhile pairs one file's log with another file, and corrupts both.
"""

import contextlib
import fcntl
import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Final, TypeAlias

from .._common.errors import StoreError

Inode: TypeAlias = tuple[int, int]

PRIVATE: Final = 0o600

_SUFFIXES = ("", "-wal", "-shm")
_SHARED_LOCK = (510, (1 << 30) + 2)  # The length and offset that each open connection locks.
_OPEN_WAIT = 5.0

_open: "weakref.WeakSet[Location]" = weakref.WeakSet()
_registry = threading.Lock()
_opening = threading.Lock()


class Location:
    """The database, log and index that were at a path when SQLite opened them."""

    def __init__(self, path: str, *, writing: bool) -> None:
        self.path = path
        self.inodes = _inodes(path)
        # The lock tells other processes that the log is in use. SQLite has no lock of its own on
        # this file, so it is the only one of the three that we may open and close.
        self.log = open(f"{path}-wal", "rb", buffering=0) if writing else None  # noqa: SIM115
        if self.log:
            fcntl.flock(self.log, fcntl.LOCK_SH)
        with _registry:
            _open.add(self)

    def forget(self) -> None:
        with _registry:
            _open.discard(self)

    def is_intact(self) -> bool:
        return self.is_at(self.path)

    def is_at(self, path: str) -> bool:
        return _inodes(path) == self.inodes

    def find_database(self) -> str | None:
        """Its path now. None if it is deleted, or if the system does not say, as macOS does not."""
        paths = [self.path]
        with contextlib.suppress(OSError):
            paths += [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
        for path in paths:
            with contextlib.suppress(OSError):
                if _inode(path) == self.inodes[0]:
                    return path
        return None

    def remove_orphans(self) -> None:
        """Delete a log and index that were left behind, before they are taken for another's."""
        if _inode(self.path) != self.inodes[0]:
            for suffix, inode in zip(_SUFFIXES, self.inodes, strict=True):
                if _inode(self.path + suffix) == inode:
                    with contextlib.suppress(OSError):
                        os.unlink(self.path + suffix)

    def save_copy(self, db: sqlite3.Connection) -> str:
        """Write all that `db` holds to a new file, if possible beside the old, and name it."""
        import tempfile

        folder, name = os.path.split(self.path)
        descriptor, copy = tempfile.mkstemp(
            prefix=f"{name}.recovered-", dir=folder if os.access(folder, os.W_OK) else None
        )
        os.close(descriptor)
        try:
            with contextlib.closing(sqlite3.connect(copy)) as target:
                db.backup(target)
        except BaseException:
            os.unlink(copy)
            raise
        return copy


def open_inodes() -> set[Inode]:
    """The files that SQLite has open for any workspace in this process."""
    return {inode for each in _locations() for inode in each.inodes if inode}


@contextlib.contextmanager
def opening(path: str) -> Iterator[None]:
    """Open the path, and create its Location, in this block. It waits until that is safe."""
    deadline = time.monotonic() + _OPEN_WAIT
    while time.monotonic() < deadline:
        with _opening:
            if not _is_split(path):
                yield
                return
        time.sleep(0.02)
    raise StoreError(
        f"cannot open the workspace {path}: it, or its -wal or -shm file, was moved, deleted or "
        "replaced under a program that still has it open. Close the workspace there first"
    )


def create(path: str) -> None:
    """Make a missing file before SQLite does, by the umask. Its log and index take its mode."""
    with contextlib.suppress(OSError):  # It exists, or SQLite will say why it cannot.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, PRIVATE))
        os.chmod(path, PRIVATE)


def make_private(path: str, *, keep_group: bool) -> None:
    """A file that only a group may use was shared on purpose. One that all may read was not."""
    if keep_group and not os.stat(path).st_mode & stat.S_IRWXO:
        return
    for suffix in _SUFFIXES:
        with contextlib.suppress(OSError):  # It is another user's, or its disk has no modes.
            os.chmod(path + suffix, PRIVATE)


def is_writable(path: str) -> bool:
    """SQLite must write all three files, and create those that are missing."""
    files = (path + suffix for suffix in _SUFFIXES)
    return all(os.access(f if os.path.exists(f) else os.path.dirname(f), os.W_OK) for f in files)


def _is_split(path: str) -> bool:
    """Whether some program uses the database here with another log, or the log with another."""
    database, log, index = inodes = _inodes(path)
    for other in _locations():  # Probing a file that this process has open would drop its locks.
        if other.log and (database == other.inodes[0] or log == other.inodes[1]):
            return inodes != other.inodes
    if log and _log_is_in_use(path):  # Asked twice, as its user may close in between.
        return not (index and _database_is_in_use(path)) and _log_is_in_use(path)
    return not (log and index) and _database_is_in_use(path)


def _log_is_in_use(path: str) -> bool:
    try:
        with contextlib.suppress(FileNotFoundError), open(f"{path}-wal", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _database_is_in_use(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, *_SHARED_LOCK)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _locations() -> list[Location]:
    with _registry:
        return list(_open)


def _inodes(path: str) -> list[Inode | None]:
    return [_inode(path + suffix) for suffix in _SUFFIXES]


def _inode(path: str) -> Inode | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _after_fork() -> None:
    """A child has none of SQLite's locks, so it must not keep ours either."""
    global _registry, _opening
    _registry, _opening = threading.Lock(), threading.Lock()
    for each in _open:
        if each.log:
            each.log.close()
    _open.clear()


os.register_at_fork(after_in_child=_after_fork)
