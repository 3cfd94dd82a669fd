"""Reads a tar archive for an upload: once to check all of it, and then to store it."""

import contextlib
import functools
import lzma
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, BinaryIO, cast

from computer_protocol import limits
from computer_protocol.tree import Kind

from .._files.git_index import LARGEST_INDEX
from .._files.ignore import GITIGNORE, Ignore
from .._files.ingest import check_size
from .._files.operations import DIRECTORY_MODE, check_target
from .._files.paths import PathArg
from .._files.repository import GIT, LARGEST_SETTINGS
from .common import SPECIAL_FILE, Names, OwnFiles, Tally, points_outside
from .upload import Arrival

_BLOCK = limits.MIB
_FARTHEST_TIME = Decimal(10**11)
_READ_BY_GIT = (b"HEAD", b"config", b"commondir", b"exclude", b"index", b"sharedindex")


class _GitFiles(dict[bytes, bytes]):
    """The members that say what git ignores and tracks."""

    root = b"/archive"

    def read(self, path: bytes, limit: int = LARGEST_SETTINGS) -> bytes | None:
        return self[path][:limit] if path in self else None

    def user_excludes(self, top: bytes) -> bytes:
        return b""

    def bad_index(self, path: bytes, reason: str) -> None:
        name = os.fsdecode(path.removeprefix(self.root + b"/"))
        raise ValueError(f"cannot tell which files git tracks from {name!r}: {reason}")


class TarSource:
    def __init__(self, archive: PathArg | BinaryIO, ignore: Ignore, outside_links: bool) -> None:
        is_path = isinstance(archive, str | bytes | os.PathLike)
        self.name = os.fsdecode(archive) if is_path else "the archive"  # type: ignore[arg-type]
        self._archive = archive
        self._ignore = ignore
        self._outside_links = outside_links
        self._rules_in = functools.lru_cache(256)(self._find_rules)

    def arrivals(self, tally: Tally) -> Iterator[Arrival]:
        with self._seekable() as file:
            if self._ignore.obeys_git:
                self._ignore = self._ignore.at(self._git_files(file), _GitFiles.root)
            self._check(file, tally)
            yield Arrival((), Kind.DIRECTORY, DIRECTORY_MODE, time.time_ns())
            for tar, member, names in self._members(file):
                if self._is_wanted(names, member.isdir()):
                    if arrival := self._arrival(tar, member, names):
                        yield arrival
                    else:
                        tally.skip(member.name, SPECIAL_FILE)

    @contextlib.contextmanager
    def _seekable(self) -> Iterator[IO[bytes]]:
        with contextlib.ExitStack() as stack:
            file: IO[bytes]
            if isinstance(self._archive, str | bytes | os.PathLike):
                OwnFiles().refuse(self._archive)
                file = stack.enter_context(open(self._archive, "rb"))
            else:
                file = self._archive
            if not file.seekable() or file.tell():
                stream, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, file, _BLOCK)
            yield file

    def _members(self, file: IO[bytes]) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, Names]]:
        file.seek(0)
        try:
            tar = tarfile.open(fileobj=file)  # noqa: SIM115
        except (tarfile.TarError, EOFError, zlib.error):
            raise self._refusal("it is not a tar archive (plain, gzip, bzip2 or xz)") from None
        with tar, self._explaining_damage():
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # Else it keeps every header.
                if names := self._names(member.name):
                    yield tar, member, names
                elif not member.isdir():
                    raise self._refusal(f"the member {member.name!r} has no name")
            # tarfile takes a bad or missing header for the end, and never reads a checksum.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("a header is bad or missing")
            while tar.fileobj.read(_BLOCK):
                pass

    @contextlib.contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # gzip and bz2 raise it with none.
                raise
            raise self._refusal(f"it is damaged or cut short: {error}") from None

    def _git_files(self, file: IO[bytes]) -> _GitFiles:
        files, room = _GitFiles(), LARGEST_INDEX
        for tar, member, names in self._members(file):
            in_git = GIT in names and names[-1].partition(b".")[0] in _READ_BY_GIT
            wanted = member.isfile() and (in_git or names[-1] in (GIT, GITIGNORE))
            if wanted and (text := tar.extractfile(member)):
                with self._explaining_damage():
                    data = text.read(room if in_git else LARGEST_SETTINGS)
                files[b"/".join([files.root, *names])] = data
                if (room := room - len(data)) <= 0:
                    raise self._refusal(
                        f"its ignore files and git indexes are over {LARGEST_INDEX >> 20} MiB"
                    )
        return files

    def _check(self, file: IO[bytes], tally: Tally) -> None:
        links: set[Names] = set()
        for _, member, names in self._members(file):
            if not self._is_wanted(names, member.isdir()):
                continue
            twin = self._names(member.linkname) if member.islnk() else ()
            if links and any(p[:n] in links for p in (names, twin) for n in range(1, len(p))):
                raise self._refusal(f"{member.name!r} lies behind a symlink")
            if member.islnk() and not (twin and self._is_wanted(twin, False)):
                raise self._refusal(f"{member.name!r} is a hard link to a file that is left out")
            if member.issym():
                check_target(os.fsencode(member.linkname), member.name)
            if member.issym() or twin in links:
                links.add(names)
                # A hard link moves a symlink to another depth, and so changes where it points.
                outside = twin or points_outside(os.fsencode(member.linkname), len(names) - 1)
                if outside and not self._outside_links:
                    raise self._refusal(
                        f"the link {member.name!r} -> {member.linkname!r} points outside the "
                        "destination; allow outside links to store it as it is"
                    )
            if member.size < 0:
                raise self._refusal(f"it is damaged: {member.name!r} has a negative size")
            check_size(member.size, member.name)
            self._mtime_ns(member)
            if member.isfile() or member.issym() or member.islnk():
                tally.expect(member.size)

    def _arrival(
        self, tar: tarfile.TarFile, member: tarfile.TarInfo, names: Names
    ) -> Arrival | None:
        mode, mtime_ns = member.mode & 0o7777, self._mtime_ns(member)
        if member.isdir():
            return Arrival(names, Kind.DIRECTORY, mode, mtime_ns)
        if member.issym():
            return Arrival(names, Kind.SYMLINK, 0o777, mtime_ns, os.fsencode(member.linkname))
        if member.islnk():
            return Arrival(names, Kind.FILE, mode, mtime_ns, same_as=self._names(member.linkname))
        if member.isfile():
            return Arrival(names, Kind.FILE, mode, mtime_ns, self._blocks(tar, member))
        return None

    def _blocks(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes | int]:
        file = tar.extractfile(member)
        assert file
        spans = cast("list[tuple[int, int]] | None", member.sparse) or [(0, member.size)]
        position = 0
        with self._explaining_damage():
            for start, length in spans:
                if not length:
                    continue
                if not position <= start < start + length <= member.size:
                    raise tarfile.ReadError(f"{member.name!r} has a bad map of holes")
                if start > position:
                    yield start - position
                    file.seek(start)
                position = start + length
                for offset in range(start, position, _BLOCK):
                    yield file.read(min(_BLOCK, position - offset))
        if position < member.size:
            yield member.size - position

    def _names(self, path: str) -> Names:
        names = tuple(name for name in os.fsencode(path).split(b"/") if name not in (b"", b"."))
        if path.startswith("/") or b".." in names:
            raise self._refusal(f"{path!r} points outside the destination")
        if "\0" in path or any(len(name) > limits.MAX_NAME for name in names):
            raise self._refusal(f"{path[:300]!r} is not a valid file name")
        if len(names) > limits.MAX_DEPTH:
            raise self._refusal(f"{path[:300]!r} is over {limits.MAX_DEPTH} directories deep")
        return names

    def _mtime_ns(self, member: tarfile.TarInfo) -> int:
        try:  # tarfile's own float has too few digits for nanoseconds.
            seconds = Decimal(member.pax_headers.get("mtime", member.mtime))
            return int(max(-_FARTHEST_TIME, min(seconds, _FARTHEST_TIME)) * 10**9)
        except ArithmeticError:
            raise self._refusal(f"it is damaged: {member.name!r} has no valid time") from None

    def _is_wanted(self, names: Names, is_directory: bool) -> bool:
        rules = self._rules_in(names[:-1])
        return rules is not None and rules.select(names[-1], is_directory)[0]

    def _find_rules(self, directory: Names) -> Ignore | None:
        rules: Ignore | None = self._ignore
        for name in directory:
            rules = rules and rules.select(name, True)[1]
        return rules

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"cannot unpack {self.name}: {reason}")
