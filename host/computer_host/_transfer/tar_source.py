"""Reads a tar archive for an upload: once to check all of it, and then to store it."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import IO, BinaryIO

from computer_protocol import limits
from computer_protocol.tree import Kind

from .._files.git_index import LARGEST_INDEX
from .._files.ignore import GITIGNORE, Ignore
from .._files.ingest import check_size
from .._files.operations import DIRECTORY_MODE, check_target
from .._files.paths import PathArg
from .._files.repository import GIT, LARGEST_SETTINGS
from .common import SPECIAL_FILE, Names, OwnFiles, Tally, points_outside
from .tar_reader import TarReader
from .upload import Arrival

_BLOCK = limits.MIB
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


class TarSource(TarReader):
    def __init__(self, archive: PathArg | BinaryIO, ignore: Ignore, outside_links: bool) -> None:
        is_path = isinstance(archive, str | bytes | os.PathLike)
        super().__init__(os.fsdecode(archive) if is_path else "the archive")  # type: ignore[arg-type]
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
            for tar, member, names in self.members(file):
                if self._is_wanted(names, member.isdir()):
                    if arrival := self.arrival(tar, member, names):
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

    def _git_files(self, file: IO[bytes]) -> _GitFiles:
        files, room = _GitFiles(), LARGEST_INDEX
        for tar, member, names in self.members(file):
            in_git = GIT in names and names[-1].partition(b".")[0] in _READ_BY_GIT
            wanted = member.isfile() and (in_git or names[-1] in (GIT, GITIGNORE))
            if wanted and (text := tar.extractfile(member)):
                with self.explaining_damage():
                    data = text.read(room if in_git else LARGEST_SETTINGS)
                files[b"/".join([files.root, *names])] = data
                if (room := room - len(data)) <= 0:
                    raise self.refusal(
                        f"its ignore files and git indexes are over {LARGEST_INDEX >> 20} MiB"
                    )
        return files

    def _check(self, file: IO[bytes], tally: Tally) -> None:
        links: set[Names] = set()
        for _, member, names in self.members(file):
            if not self._is_wanted(names, member.isdir()):
                continue
            twin = self.names(member.linkname) if member.islnk() else ()
            if links and any(p[:n] in links for p in (names, twin) for n in range(1, len(p))):
                raise self.refusal(f"{member.name!r} lies behind a symlink")
            if member.islnk() and not (twin and self._is_wanted(twin, False)):
                raise self.refusal(f"{member.name!r} is a hard link to a file that is left out")
            if member.issym():
                check_target(os.fsencode(member.linkname), member.name)
            if member.issym() or twin in links:
                links.add(names)
                # A hard link moves a symlink to another depth, and so changes where it points.
                outside = twin or points_outside(os.fsencode(member.linkname), len(names) - 1)
                if outside and not self._outside_links:
                    raise self.refusal(
                        f"the link {member.name!r} -> {member.linkname!r} points outside the "
                        "destination; allow outside links to store it as it is"
                    )
            if member.size < 0:
                raise self.refusal(f"it is damaged: {member.name!r} has a negative size")
            check_size(member.size, member.name)
            self.mtime_ns(member)
            if member.isfile() or member.issym() or member.islnk():
                tally.expect(member.size)

    def _is_wanted(self, names: Names, is_directory: bool) -> bool:
        rules = self._rules_in(names[:-1])
        return rules is not None and rules.select(names[-1], is_directory)[0]

    def _find_rules(self, directory: Names) -> Ignore | None:
        rules: Ignore | None = self._ignore
        for name in directory:
            rules = rules and rules.select(name, True)[1]
        return rules
