"""Reads a local file or tree for an upload."""

import errno
import os
import stat
from collections.abc import Callable, Iterator

from computer_protocol import limits
from computer_protocol.local_files import read_blocks
from computer_protocol.tree import Kind

from .._files.ignore import Ignore
from .._files.ingest import check_size
from .._files.paths import PathArg, fail
from .._files.repository import GIT
from .common import OWN_FILE, SPECIAL_FILE, Names, OwnFiles, Tally
from .local_git import LocalCheckout, LocalFiles, UnusableRepositoryError
from .upload import Arrival

_BLOCK = limits.MIB
# Without O_NONBLOCK, a FIFO that has just taken a file's name would hang the open.
_READING = os.O_RDONLY | os.O_NONBLOCK


class LocalSource:
    def __init__(self, local: PathArg, ignore: Ignore, own: OwnFiles) -> None:
        self.name = os.fsdecode(local)
        self._ignore = ignore
        self._own = own
        self._checkout: LocalCheckout | None = None
        # Inode -> its first path, for files whose other names may be yet to come.
        self._linked: dict[int, bytes] = {}

    def arrivals(self, tally: Tally) -> Iterator[Arrival]:
        self._own.refuse(self.name)
        top = os.stat(self.name)
        mode = stat.S_IMODE(top.st_mode)
        if stat.S_ISREG(top.st_mode):
            tally.expect(top.st_size)
            check_size(top.st_size, self.name)
            yield Arrival((), Kind.FILE, mode, top.st_mtime_ns, _blocks(self.name, 0))
            return
        if not stat.S_ISDIR(top.st_mode):
            raise fail(errno.EINVAL, self.name, "Not a file or a directory")
        if self._ignore.obeys_git:
            files, real = LocalFiles(self._own), os.path.realpath(os.fsencode(self.name))
            self._checkout = LocalCheckout(files, real)
            self._ignore = self._ignore.at(files, real)
            tally.notes = self._checkout.notes
        if tally.wants_totals:
            self._measure(tally)
        yield Arrival((), Kind.DIRECTORY, mode, top.st_mtime_ns)
        for names, path, status in self._walk(tally.skip):
            try:
                arrival = self._arrival(names, path, status)
            except FileNotFoundError:  # It was removed since it was listed.
                continue
            yield arrival
            if self._checkout and names[-1] == b"packed-refs" and GIT in names:
                # A loose ref from an earlier upload would hide the packed one that replaced it.
                for ref, text in self._checkout.only_packed(os.fsencode(path)):
                    fields = Kind.FILE, 0o644, status.st_mtime_ns, text
                    yield Arrival((*names[:-1], *ref.split(b"/")), *fields, only_replaces=True)

    def _measure(self, tally: Tally) -> None:
        seen = set()
        for _, _, status in self._walk(lambda path, reason: None):
            if not stat.S_ISDIR(status.st_mode):
                has_data = stat.S_ISREG(status.st_mode) and _inode(status) not in seen
                tally.expect(status.st_size if has_data else 0)
                if status.st_nlink > 1:
                    seen.add(_inode(status))

    def _walk(
        self, skip: Callable[[str, str], None]
    ) -> Iterator[tuple[Names, str, os.stat_result]]:
        """A directory comes just before its files, so that one batch most often holds both."""
        todo: list[tuple[Names, str, os.stat_result | None, Ignore]]
        todo = [((), self.name, None, self._ignore)]
        while todo:
            parents, directory, own_status, rules = todo.pop()
            if own_status:
                yield parents, directory, own_status
            try:
                entries = os.scandir(directory)
            except FileNotFoundError:
                continue
            with entries:
                for entry in entries:
                    name = os.fsencode(entry.name)
                    checkout = self._checkout if name == GIT and rules.files else None
                    is_directory = bool(checkout) or entry.is_dir(follow_symlinks=False)
                    wanted, inner = rules.select(name, is_directory)
                    if not (wanted and inner):
                        continue
                    try:
                        parts = checkout.git_directories(rules.path) if checkout else []
                    except UnusableRepositoryError as error:
                        skip(entry.path, str(error))
                        continue
                    for part, left_out in parts:
                        place = (*parents, name), os.fsdecode(part)
                        todo.append((*place, os.stat(part), inner.after(left_out)))
                    if parts:
                        continue
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    kind = stat.S_IFMT(status.st_mode)
                    if status in self._own:
                        skip(entry.path, OWN_FILE)
                    elif kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        skip(entry.path, SPECIAL_FILE)
                    elif len(name) > limits.MAX_NAME:
                        raise fail(errno.ENAMETOOLONG, entry.path)
                    elif kind == stat.S_IFDIR:
                        todo.append(((*parents, name), entry.path, status, inner))
                    else:
                        yield (*parents, name), entry.path, status

    def _arrival(self, names: Names, path: str, status: os.stat_result) -> Arrival:
        mode, mtime_ns = stat.S_IMODE(status.st_mode), status.st_mtime_ns
        if stat.S_ISDIR(status.st_mode):
            return Arrival(names, Kind.DIRECTORY, mode, mtime_ns)
        if stat.S_ISLNK(status.st_mode):
            return Arrival(names, Kind.SYMLINK, 0o777, mtime_ns, os.fsencode(os.readlink(path)))
        if self._checkout and (text := self._checkout.rewritten.get(os.fsencode(path))):
            return Arrival(names, Kind.FILE, mode, mtime_ns, text)
        if status.st_nlink > 1 and (first := self._linked.get(_inode(status))):
            return Arrival(names, Kind.FILE, mode, mtime_ns, same_as=tuple(first.split(b"/")))
        check_size(status.st_size, path)
        data = _whole(path, status.st_size) if status.st_size < limits.MIN_CHUNK else None
        if status.st_nlink > 1:
            self._linked[_inode(status)] = b"/".join(names)
        blocks = _blocks(path, os.O_NOFOLLOW) if data is None else data
        return Arrival(names, Kind.FILE, mode, mtime_ns, blocks)


def _inode(status: os.stat_result) -> int:
    return status.st_dev << 64 | status.st_ino


def _whole(path: str, size: int) -> bytes | None:
    """A small file's bytes, in one read. None if it is no longer of that size."""
    descriptor = os.open(path, _READING | os.O_NOFOLLOW)
    try:
        data = os.read(descriptor, size + 1)
    finally:
        os.close(descriptor)
    return data if len(data) == size else None


def _blocks(path: str, flags: int) -> Iterator[bytes | int]:
    """A file's data and the lengths of its holes, up to the size that it had when opened."""
    descriptor = os.open(path, _READING | flags)
    try:
        if size := os.fstat(descriptor).st_size:
            yield from read_blocks(descriptor, 0, size)
        else:  # Files in /proc give no size, and have content all the same.
            yield from iter(lambda: os.read(descriptor, _BLOCK), b"")
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
