"""The local folder. Names come from an untrusted workspace, so no step follows a symlink."""

import contextlib
import errno
import fcntl
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from functools import cache, partial

from computer_protocol import limits, units
from computer_protocol.local_files import read_blocks
from computer_protocol.tree import Kind, Node

from .._files.ingest import check_size
from .._files.paths import fail
from .._files.repository import is_plain
from .._merge.paths import NO_ID
from .._store.checkout_records import Stamp
from .._transfer.common import ENTERING, OwnFiles, opened

STAGING = b".computer-pull"
UNREADABLE = 1 << 62  # As the size of a FIFO, a device or the like, which then matches nothing.

_LOCAL = b"local file "
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# What some disk takes for ".git": any case; on HFS+, with invisible characters; and on NTFS, with
# trailing dots or spaces, a stream's name, or as a short name.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(?:^|[/\\])(?:\.git|git~\d+)[. ]*(?:$|[/\\:])", re.IGNORECASE)


def names_git(path: bytes) -> bool:
    return bool(_GIT.search(_INVISIBLE.sub("", os.fsdecode(path))))


def with_parents(path: bytes) -> list[bytes]:
    """The deepest first, and not the top."""
    names = path.split(b"/") if path else []
    return [b"/".join(names[:depth]) for depth in range(len(names), 0, -1)]


def folded(path: bytes) -> str:
    """The same for any two paths that some disk takes for one."""
    return unicodedata.normalize("NFC", os.fsdecode(path)).casefold()


def local_path(node: Node) -> bytes | None:
    """The local file that has this node's bytes, unless the store has them."""
    is_local = node.kind is Kind.FILE and node.content.startswith(_LOCAL)
    return node.content[len(_LOCAL) :] if is_local else None


def stamp(status: os.stat_result | None) -> Stamp | None:
    return status and (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)


class Folder:
    """Paths are relative, and the top is the empty one. A folder that is missing reads as empty."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._top: int | None = None
        self.own = OwnFiles()
        self.data_folder = cache(self._find_data_folder)
        self._is_repository = cache(self._looks_like_git)

    def open(self, *, create: bool = False) -> None:
        if self._top is None:
            if create:
                os.makedirs(self.path, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._top = os.open(self.path, ENTERING)

    def lock(self) -> None:
        """Until it is closed, or this process dies."""
        try:
            if self._top is not None:
                fcntl.flock(self._top, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise fail(
                errno.EBUSY, self.path, "Another pull or push is at work in this folder"
            ) from None
        except OSError:  # Some network disks cannot lock a directory.
            pass

    def close(self) -> None:
        if self._top is not None:
            os.close(self._top)
            self._top = None

    @contextlib.contextmanager
    def directory(self, path: bytes) -> Iterator[int]:
        if self._top is None:
            raise fail(errno.ENOENT, self.path)
        descriptor = os.dup(self._top)
        try:
            for name in path.split(b"/") if path else ():
                descriptor, above = os.open(name, ENTERING, dir_fd=descriptor), descriptor
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def parent(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """The directory that holds a path, and its name there. Errors name the whole path."""
        directory, _, name = path.rpartition(b"/")
        try:
            if not is_plain(path):  # The records in a stranger's file may hold anything.
                raise fail(errno.EINVAL, path)
            with self.directory(directory) as descriptor:
                yield descriptor, name
        except OSError as error:
            whole = os.fsdecode(os.path.join(self.path, path))
            raise OSError(error.errno, error.strerror, whole) from None

    def status(self, path: bytes) -> os.stat_result | None:
        try:
            with self.parent(path) as (parent, name):
                return os.lstat(name or b".", dir_fd=parent)
        except OSError as error:
            if error.errno not in _NOT_THERE:
                raise
            return None

    def node(self, path: bytes, status: os.stat_result) -> Node:
        """A file's content is only a reference to its path."""
        kind, size, data = Kind.FILE, status.st_size, _LOCAL + path
        if stat.S_ISDIR(status.st_mode):
            kind, size, data = Kind.DIRECTORY, 0, b""
        elif stat.S_ISLNK(status.st_mode):
            data = self.link_target(path)
            kind, size = Kind.SYMLINK, len(data)
        elif not stat.S_ISREG(status.st_mode) or status in self.own:
            size = UNREADABLE
        return Node(NO_ID, kind, stat.S_IMODE(status.st_mode), status.st_mtime_ns, size, data, 1)

    def names(self, path: bytes) -> list[bytes]:
        if not self.status(path):
            return []
        with self.directory(path) as descriptor:
            return [os.fsencode(name) for name in os.listdir(descriptor)]

    def link_target(self, path: bytes) -> bytes:
        with self.parent(path) as (parent, name):
            return os.readlink(name, dir_fd=parent)

    def blocks(self, path: bytes) -> Iterator[bytes]:
        with self.reading(path) as file:
            yield from iter(lambda: os.read(file, limits.MIB), b"")

    def pieces(self, path: bytes) -> Iterator[bytes | int]:
        """A file's data, and the lengths of its holes."""
        with self.reading(path) as file:
            check_size(size := os.fstat(file).st_size, path)
            yield from read_blocks(file, 0, size)

    def whole(self, path: bytes) -> bytes:
        return os.path.join(self.path, path) if path else self.path

    @contextlib.contextmanager
    def reading(self, path: bytes, access: int = os.O_RDONLY) -> Iterator[int]:
        with self.parent(path) as (parent, name), opened(name, access, parent) as file:
            yield file

    def is_in_repository(self, path: bytes) -> bool:
        """Whether git's own data is kept above the path, as in `--separate-git-dir`."""
        return any(map(self._is_repository, [b"", *with_parents(path)[1:]]))

    def _find_data_folder(self, directory: bytes) -> bytes | None:
        """The database that is a whole folder, and is this one or above it."""
        if directory and (found := self.data_folder(os.path.dirname(directory))) is not None:
            return found
        kind = units.folder_kind(os.path.basename(directory), partial(self._has, directory))
        return directory if kind and kind.label == "database" else None

    def _looks_like_git(self, directory: bytes) -> bool:
        has = partial(self._has, directory)
        return has(b"HEAD") and (has(b"commondir") or (has(b"objects") and has(b"refs")))

    def _has(self, directory: bytes, name: bytes) -> bool:
        return self.status(os.path.join(directory, name)) is not None


def is_directory(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)
