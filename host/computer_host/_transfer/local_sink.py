"""Writes a download to the local disk.

The workspace is untrusted, so every step starts from an open directory and follows no symlink.
A file is written under a temporary name, and takes its own when it is whole.
"""

import contextlib
import errno
import os
import secrets
import stat
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from computer_protocol import limits, units
from computer_protocol.local_files import has_content
from computer_protocol.tree import Kind, Node

from .._files.journals import may_have_journals
from .._files.paths import PathArg, fail
from .._files.walk import Item
from .common import CREATING, ENTERING, Names, OwnFiles, opened, status_of
from .download import WITHOUT_SETID, Fate


class _Directory(NamedTuple):
    """`node` gives the mode and time to set on leaving. None leaves them as they are.

    `replaceable` holds the names that were there before the download and that it has not used yet.
    `databases` are those that it has come to.
    """

    descriptor: int
    node: Node | None
    replaceable: set[bytes]
    databases: list[bytes]

    def claim(self, name: bytes) -> bool:
        """Whether what the disk finds under `name` really has that name, and may be replaced.

        A disk that ignores case finds `a.h` when asked for `A.h`. Disks differ in which names
        they confuse, so we go by the listing.
        """
        for spelling in spellings(name):
            if spelling in self.replaceable:
                self.replaceable.remove(spelling)
                return True
        return False


class LocalSink:
    def __init__(self, local: PathArg, journals: Collection[bytes] = ()) -> None:
        """`journals` are the suffixes of those that will follow, if `local` is a database."""
        self._journals = journals
        self._local = os.fsdecode(local)
        self._own = OwnFiles()
        self._temporary = os.fsencode(f".computer-{secrets.token_hex(8)}")
        self._open: list[_Directory] = []
        self._file: tuple[int, bytes, Node] | None = None
        self._names: Names = ()

    def begin(self, names: Names, item: Item, same_as: Names | None) -> Fate:
        self._names = names
        with self._naming_the_file():
            if not names:
                return self._begin_top(item.node)
            while len(self._open) > len(names):
                self._leave()
            return self._begin(names[-1], item.node, same_as)

    def write(self, data: bytes | int, last: bool) -> None:
        assert self._file
        descriptor, name, node = self._file
        with self._naming_the_file():
            if isinstance(data, int):
                os.ftruncate(descriptor, os.lseek(descriptor, data, os.SEEK_CUR))
            else:
                while data:
                    data = data[os.write(descriptor, data) :]
            if last:
                _set_attributes(descriptor, node)
                self._file = None
                os.close(descriptor)
                if may_have_journals(name, node.size):  # Never beside the old one's, even briefly.
                    self._remove_journals(self._open[-1], units.companions(name))
                self._rename(name)

    def finish(self) -> None:
        self._names = ()
        with self._naming_the_file():
            while self._open:
                self._leave()

    def close(self) -> None:
        if self._file:
            os.close(self._file[0])
        if self._open:
            with contextlib.suppress(OSError):
                os.unlink(self._temporary, dir_fd=self._open[-1].descriptor)
        while self._open:
            os.close(self._open.pop().descriptor)

    def _begin_top(self, node: Node) -> Fate:
        local, old = self._local, status_of(self._local)
        self._own.refuse(local)
        if old and stat.S_ISLNK(old.st_mode):
            raise fail(errno.ELOOP, local, "The destination is a symlink; name its target instead")
        if node.kind is Kind.DIRECTORY:
            if old is None:
                os.makedirs(local)
            self._push(os.open(local, ENTERING), None if old else node)
            return Fate.COPIED
        parent, name = os.path.split(local)
        if name in ("", ".", ".."):
            raise fail(errno.EISDIR if local else errno.ENOENT, local)
        os.makedirs(parent or ".", exist_ok=True)
        main = os.fsencode(name)
        self._open.append(_Directory(os.open(parent or ".", os.O_RDONLY), None, {main}, []))
        self._open[-1].replaceable.update(units.companions(main))
        fate = self._begin(main, node, None)
        if fate is Fate.UNCHANGED and self._journals:
            self._open[-1].replaceable.difference_update(
                main + each
                for each in units.companions(b"")
                if each in self._journals or units.is_scratch(each)
            )
        return fate

    def _begin(self, name: bytes, node: Node, same_as: Names | None) -> Fate:
        parent = self._open[-1].descriptor
        old = status_of(name, parent)
        if old and not self._open[-1].claim(name):
            return Fate.NAME_TAKEN
        if node.kind is Kind.DIRECTORY:
            self._enter(name, node, old)
            return Fate.COPIED
        if old:
            if old in self._own:
                return Fate.OWN_FILE
            if stat.S_ISDIR(old.st_mode):
                raise fail(errno.EISDIR, name)
            if not (stat.S_ISREG(old.st_mode) or stat.S_ISLNK(old.st_mode)):
                raise fail(errno.EEXIST, name, "A device, socket or FIFO has this name")
        if node.kind is Kind.FILE and may_have_journals(name, node.size):
            self._open[-1].databases.append(name)
        if same_as:
            first, top = b"/".join(same_as), self._open[0].descriptor
            if old and os.path.samestat(old, os.lstat(first, dir_fd=top)):
                return Fate.UNCHANGED
            os.link(
                first, self._temporary, src_dir_fd=top, dst_dir_fd=parent, follow_symlinks=False
            )
            self._rename(name)
        elif old and _is_same(name, parent, old, node):
            return Fate.UNCHANGED
        elif node.kind is Kind.SYMLINK:
            os.symlink(node.content, self._temporary, dir_fd=parent)
            os.utime(self._temporary, ns=_times(node), dir_fd=parent, follow_symlinks=False)
            self._rename(name)
        else:
            self._file = os.open(self._temporary, CREATING, 0o600, dir_fd=parent), name, node
        return Fate.COPIED

    def _enter(self, name: bytes, node: Node, old: os.stat_result | None) -> None:
        parent = self._open[-1].descriptor
        if old and stat.S_ISLNK(old.st_mode):
            os.unlink(name, dir_fd=parent)
            old = None
        if old is None:
            os.mkdir(name, 0o700, dir_fd=parent)
        descriptor = os.open(name, ENTERING, dir_fd=parent)
        self._push(descriptor, node)
        if old and not old.st_mode & stat.S_IWUSR:  # An earlier download may have left it so.
            os.fchmod(descriptor, old.st_mode | stat.S_IWUSR)

    def _push(self, descriptor: int, node: Node | None) -> None:
        self._open.append(directory := _Directory(descriptor, node, set(), []))
        directory.replaceable.update(map(os.fsencode, os.listdir(descriptor)))

    def _leave(self) -> None:
        directory = self._open.pop()
        try:
            for name in directory.databases:
                self._remove_journals(directory, units.companions(name))
            if directory.node:
                _set_attributes(directory.descriptor, directory.node)
        finally:
            os.close(directory.descriptor)

    def _remove_journals(self, directory: _Directory, names: list[bytes]) -> None:
        """Only those that were here before the download."""
        for name in filter(directory.claim, names):
            status = status_of(name, directory.descriptor) if len(name) <= limits.MAX_NAME else None
            if status and stat.S_ISREG(status.st_mode) and status not in self._own:
                os.unlink(name, dir_fd=directory.descriptor)
            elif status:
                directory.replaceable.add(name)

    def _rename(self, name: bytes) -> None:
        parent = self._open[-1].descriptor
        os.rename(self._temporary, name, src_dir_fd=parent, dst_dir_fd=parent)

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = os.path.join(self._local, *map(os.fsdecode, self._names))
            raise OSError(error.errno, error.strerror, path) from None


def spellings(name: bytes) -> tuple[bytes, bytes]:
    """How a disk may list a name: HFS+ decomposes accents."""
    return name, os.fsencode(unicodedata.normalize("NFD", os.fsdecode(name)))


def _times(node: Node) -> tuple[int, int]:
    return node.mtime_ns, node.mtime_ns


def _set_attributes(descriptor: int, node: Node) -> None:
    with contextlib.suppress(PermissionError):  # Another user's directory, or a FAT disk.
        os.utime(descriptor, ns=_times(node))
        os.fchmod(descriptor, node.mode & WITHOUT_SETID)


def _is_same(name: bytes, parent: int, old: os.stat_result, node: Node) -> bool:
    if node.kind is Kind.SYMLINK:
        return stat.S_ISLNK(old.st_mode) and os.readlink(name, dir_fd=parent) == node.content
    wanted = (stat.S_IFREG | node.mode & WITHOUT_SETID, node.size, node.mtime_ns)
    if (old.st_mode, old.st_size, old.st_mtime_ns) != wanted:
        return False
    with contextlib.suppress(PermissionError), opened(name, parent=parent) as file:
        return has_content(file, node.content)
    return False
