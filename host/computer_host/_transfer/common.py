"""What uploads and downloads share: their results, their thread and their care of the disk."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from computer_protocol import limits

from .._common.progress import Progress as Progress
from .._common.progress import ProgressHandler as ProgressHandler
from .._common.results import Skipped
from .._files.paths import PathArg, fail
from .._store.location import open_inodes

OWN_FILE: Final = "it is an open workspace's own file"
OUTSIDE_LINK: Final = "it is a symlink that points outside the destination"
SPECIAL_FILE: Final = "it is not a file, a directory or a symlink"
ENTERING: Final = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
CREATING: Final = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_HEADER = 72

Names: TypeAlias = tuple[bytes, ...]
Start: TypeAlias = Callable[..., "asyncio.Future[Any]"]


@dataclass(frozen=True)
class Transfer:
    """`files` and `bytes` were copied, and `unchanged` files were already the same.

    `skipped` holds the first 1,000 paths that could not be copied, and `ignored` as many that an
    upload's rules left out, with a slash after a folder's. `notes` are sentences on how git's data
    differs in the copy of a checkout.
    """

    files: int
    bytes: int
    unchanged: int
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = field(default=(), compare=False)


class Tally:
    """A transfer's counts so far."""

    def __init__(self, handler: ProgressHandler | None) -> None:
        self.total_files = self.total_bytes = self.bytes_seen = 0
        self._files = self._bytes = self._unchanged = 0
        self._skipped: list[Skipped] = []
        self._ignored: list[str] = []
        self.notes: list[str] = []
        self._handler = handler

    @property
    def wants_totals(self) -> bool:
        return self._handler is not None

    def expect(self, size: int) -> None:
        self.total_files += 1
        self.total_bytes += size

    def count(self, size: int, copied: bool) -> None:
        if copied:
            self._files += 1
            self._bytes += size
        else:
            self._unchanged += 1

    def skip(self, path: PathArg, reason: str) -> None:
        if len(self._skipped) < limits.MAX_SKIPPED:
            self._skipped.append(Skipped(os.fsdecode(path), reason))

    def ignore(self, path: bytes) -> None:
        if len(self._ignored) < limits.MAX_SKIPPED:
            self._ignored.append(os.fsdecode(path))

    async def report(self) -> None:
        if self._handler:
            files, size = self._files + self._unchanged, self.bytes_seen
            totals = max(files, self.total_files), max(size, self.total_bytes)
            if isinstance(taking := self._handler(Progress(files, size, *totals)), Awaitable):
                await taking

    def result(self) -> Transfer:
        counts = self._files, self._bytes, self._unchanged
        notes = tuple(dict.fromkeys(self.notes))
        return Transfer(*counts, tuple(self._skipped), notes, tuple(self._ignored))


class OwnFiles:
    """The database, log and index of each workspace that this process has open, by inode.

    A transfer never opens these: closing any descriptor of one would drop SQLite's locks on it.
    """

    def __init__(self) -> None:
        self._inodes = open_inodes()

    def __contains__(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._inodes

    def refuse(self, path: PathArg) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.stat(path) in self:
                raise fail(errno.EINVAL, path, "This is an open workspace's own file")


@contextlib.contextmanager
def opened(path: PathArg, access: int = os.O_RDONLY, parent: int | None = None) -> Iterator[int]:
    # Without O_NONBLOCK, a FIFO that has just taken the name would hang the open.
    file = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        yield file
    finally:
        os.close(file)


def status_of(path: PathArg, parent: int | None = None) -> os.stat_result | None:
    with contextlib.suppress(FileNotFoundError):
        return os.lstat(path, dir_fd=parent)
    return None


def is_workspace_folder(path: bytes) -> bool:
    """Whether this is where `computer init` keeps a workspace, which no transfer may take along."""
    above, name = os.path.split(path)
    is_named = name == b".computer" or (name == b"computer" and os.path.isfile(above + b"/HEAD"))
    return is_named and is_workspace_file(path + b"/workspace.db")


def is_workspace_header(start: bytes) -> bool:
    """See `application_id` in docs/internals/format.md."""
    return start.startswith(b"SQLite format 3\0") and start[68:_HEADER] == b"cmpd"


def is_workspace_file(path: bytes) -> bool:
    try:
        status = os.lstat(path)
        if status in OwnFiles() or not stat.S_ISREG(status.st_mode):
            return stat.S_ISREG(status.st_mode)
        with open(path, "rb") as file:
            return is_workspace_header(file.read(_HEADER))
    except OSError:
        return False


def points_outside(target: bytes, depth: int) -> bool:
    """Whether a symlink that lies `depth` directories under a tree's top may lead out of it."""
    names = [name for name in target.split(b"/") if name not in (b"", b".")]
    climbs = names.count(b"..")
    # After a name, which may itself be a link, there is no telling where ".." leads.
    return target.startswith(b"/") or climbs > depth or b".." in names[climbs:]


@contextlib.asynccontextmanager
async def worker(clean_up: Callable[[], None] = lambda: None) -> AsyncIterator[Start]:
    """A thread that runs functions in order, and `clean_up` after them however the block ends."""
    loop = asyncio.get_running_loop()
    executor = ThreadPoolExecutor(1, thread_name_prefix="computer-transfer")

    def start(work: Callable[..., Any], *arguments: object) -> "asyncio.Future[Any]":
        future = loop.run_in_executor(executor, work, *arguments)
        # Work that was started ahead goes unawaited if the transfer fails first.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future

    try:
        yield start
    finally:
        cleaned = start(clean_up)
        executor.shutdown(wait=False)
        await asyncio.shield(cleaned)
