"""The local folder. Names come from an untrusted workspace, so no step follows a symlink."""

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator

from computer_protocol import limits, units
from computer_protocol.local_files import read_blocks

from .._files.ingest import check_size
from .._files.paths import fail
from .._store.checkout_records import Stamp

STAGING = b".computer-pull"

_ENTERING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# What some disk takes for ".git": any case; on HFS+, with invisible characters; and on NTFS, with
# trailing dots or spaces, a stream's name, or as a short name.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(?:^|[/\\])(?:\.git|git~\d+)[. ]*(?:$|[/\\:])", re.IGNORECASE)


def names_git(path: bytes) -> bool:
    return bool(_GIT.search(_INVISIBLE.sub("", os.fsdecode(path))))


def is_plain(path: bytes) -> bool:
    """No tree has any other path, but the records in a stranger's workspace file might."""
    return not path or {b"", b".", b".."}.isdisjoint(path.split(b"/"))


def stamp(status: os.stat_result | None) -> Stamp | None:
    return status and (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)


class Folder:
    """Paths are relative, and the top is the empty one. A folder that is missing reads as empty."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._top: int | None = None
        self._repositories: dict[bytes, bool] = {}
        self._data_folders: dict[bytes, bytes | None] = {}

    def open(self, *, create: bool = False) -> None:
        if self._top is None:
            if create:
                os.makedirs(self.path, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._top = os.open(self.path, _ENTERING)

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
                descriptor, above = os.open(name, _ENTERING, dir_fd=descriptor), descriptor
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def parent(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """The directory that holds a path, and its name there. Errors name the whole path."""
        directory, _, name = path.rpartition(b"/")
        try:
            if not is_plain(path):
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
        with self.parent(path) as (parent, name):
            # Without O_NONBLOCK, a FIFO that has just taken the name would hang the open.
            file = os.open(name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                yield file
            finally:
                os.close(file)

    def is_in_repository(self, path: bytes) -> bool:
        """Whether git's own data is kept above the path, as in `--separate-git-dir`."""
        names = path.split(b"/")
        return any(self._is_repository(b"/".join(names[:depth])) for depth in range(len(names)))

    def data_folder(self, directory: bytes) -> bytes | None:
        """The database that is a whole folder, and is this one or above it."""

        def holds(name: bytes) -> bool:
            return self.status(os.path.join(directory, name)) is not None

        if directory not in self._data_folders:
            found = self.data_folder(os.path.dirname(directory)) if directory else None
            kind = units.folder_kind(os.path.basename(directory), holds)
            is_one = found is None and kind is not None and kind.label == "database"
            self._data_folders[directory] = directory if is_one else found
        return self._data_folders[directory]

    def _is_repository(self, directory: bytes) -> bool:
        def has(name: bytes) -> bool:
            return self.status(os.path.join(directory, name)) is not None

        if directory not in self._repositories:
            found = has(b"HEAD") and (has(b"commondir") or (has(b"objects") and has(b"refs")))
            self._repositories[directory] = found
        return self._repositories[directory]


def is_directory(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)
