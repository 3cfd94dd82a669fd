"""Reads a local file or tree for an upload."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from computer_protocol import limits, units
from computer_protocol.local_files import read_blocks
from computer_protocol.tree import Kind

from .._files.git_index import LARGEST_INDEX
from .._files.ignore import Ignore
from .._files.ingest import check_size
from .._files.journals import may_have_journals
from .._files.paths import PathArg, fail
from .._files.repository import GIT
from . import git_settings
from .common import OWN_FILE, SPECIAL_FILE, Names, OwnFiles, Tally, is_workspace_folder
from .credentials import CREDENTIALS, config_without_credentials, is_credential
from .local_git import LocalCheckout, LocalFiles, UnusableRepositoryError
from .upload import Arrival

_BLOCK = limits.MIB
# Without O_NONBLOCK, a FIFO that has just taken a file's name would hang the open.
_READING = os.O_RDONLY | os.O_NONBLOCK


class LocalSource:
    def __init__(self, local: PathArg, ignore: Ignore) -> None:
        self.name = os.fsdecode(local)
        self._ignore = ignore
        self._own = OwnFiles()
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
            yield Arrival((), Kind.FILE, mode, top.st_mtime_ns, file_blocks(self.name))
            yield from self._journals(top.st_size, tally)
            return
        if not stat.S_ISDIR(top.st_mode):
            raise fail(errno.EINVAL, self.name, "Not a file or a directory")
        self._read_rules()
        if self._checkout:
            tally.notes = self._checkout.notes
        if tally.wants_totals:
            self._measure(tally)
        yield Arrival((), Kind.DIRECTORY, mode, top.st_mtime_ns)
        for names, path, status in self._walk(tally):
            try:
                arrival = self._arrival(names, path, status)
            except FileNotFoundError:  # It was removed since it was listed.
                continue
            if self._checkout and GIT in names[:-1] and arrival.kind is Kind.FILE:
                yield from self._adapted(arrival, os.fsencode(path), tally)
            else:
                yield arrival
            if self._checkout and names[-1] == b"packed-refs" and GIT in names:
                # A loose ref from an earlier upload would hide the packed one that replaced it.
                for ref, text in self._checkout.only_packed(os.fsencode(path)):
                    fields = Kind.FILE, 0o644, status.st_mtime_ns, text
                    yield Arrival((*names[:-1], *ref.split(b"/")), *fields, only_replaces=True)

    def is_larger_than(self, files: int, size: int) -> bool:
        """For a directory. It looks no further than it must."""
        self._read_rules()
        for _, _, status in self._walk(Tally(None)):
            files, size = files - 1, size - min(status.st_size, status.st_blocks * 512)
            if min(files, size) < 0:
                return True
        return False

    def _journals(self, size: int, tally: Tally) -> Iterator[Arrival]:
        """A database that is named alone would be without its latest rows."""
        main = os.path.realpath(os.fsencode(self.name))
        for suffix in units.companions(b"") if may_have_journals(main, size) else ():
            with contextlib.suppress(FileNotFoundError):
                if units.is_scratch(suffix) or not os.path.isfile(path := main + suffix):
                    continue
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status not in self._own:
                    tally.expect(status.st_size)
                    yield self._arrival((), os.fsdecode(path), status)._replace(suffix=suffix)

    def _read_rules(self) -> None:
        if self._ignore.obeys_git:
            files, real = LocalFiles(), os.path.realpath(os.fsencode(self.name))
            self._checkout = LocalCheckout(files, real)
            self._ignore = self._ignore.at(files, real)

    def _adapted(self, arrival: Arrival, path: bytes, tally: Tally) -> Iterator[Arrival]:
        """A file of a `.git`, as the workspace is to have it."""
        assert self._checkout
        settings, names = self._checkout.settings, arrival.names
        name = b"/".join(names[names.index(GIT) + 1 :])
        if not (settings and git_settings.is_adapted(name)):
            yield arrival
            return
        if not (isinstance(data := arrival.data, bytes) and data):
            data = LocalFiles().read(path, LARGEST_INDEX) or b""
        if git_settings.is_config(name) and config_without_credentials(data) != data:
            tally.notes.append(f"The credentials in {os.fsdecode(path)} were left out.")
        data = settings.adapt(name, data)
        is_small = len(data) < limits.MIN_CHUNK
        yield arrival._replace(data=data if is_small else [data], same_as=None)
        if git_settings.is_config(name) and names[-1] == b"config":
            for rules in git_settings.EXCLUDE, git_settings.ATTRIBUTES:
                is_missing = not os.path.lexists(os.path.join(os.path.dirname(path), rules))
                if is_missing and (text := settings.adapt(rules, b"")):
                    place = *names[:-1], *rules.split(b"/")
                    yield Arrival(place, Kind.FILE, 0o644, arrival.mtime_ns, [text])

    def _measure(self, tally: Tally) -> None:
        seen = set()
        for _, _, status in self._walk(Tally(None)):
            if not stat.S_ISDIR(status.st_mode):
                has_data = stat.S_ISREG(status.st_mode) and _inode(status) not in seen
                tally.expect(status.st_size if has_data else 0)
                if status.st_nlink > 1:
                    seen.add(_inode(status))

    def _walk(self, tally: Tally) -> Iterator[tuple[Names, str, os.stat_result]]:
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
                        tally.ignore(b"/".join([*parents, name, *([b""] if is_directory else [])]))
                        continue
                    if is_directory and is_workspace_folder(os.fsencode(entry.path)):
                        continue
                    if not is_directory and self._is_credential(parents, name, rules):
                        tally.skip(entry.path, CREDENTIALS)
                        continue
                    try:
                        parts = checkout.git_directories(rules.path) if checkout else []
                    except UnusableRepositoryError as error:
                        tally.skip(entry.path, str(error))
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
                        tally.skip(entry.path, OWN_FILE)
                    elif kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        tally.skip(entry.path, SPECIAL_FILE)
                    elif len(name) > limits.MAX_NAME:
                        raise fail(errno.ENAMETOOLONG, entry.path)
                    elif kind == stat.S_IFDIR:
                        todo.append(((*parents, name), entry.path, status, inner))
                    else:
                        yield (*parents, name), entry.path, status

    def _is_credential(self, parents: Names, name: bytes, rules: Ignore) -> bool:
        if self._checkout and parents[-1:] == (GIT,):  # Where `credential.helper` may store them.
            return b"credential" in name
        return is_credential(rules, name)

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
        blocks = file_blocks(path, os.O_NOFOLLOW) if data is None else data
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


def file_blocks(path: str | bytes, flags: int = 0) -> Iterator[bytes | int]:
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
