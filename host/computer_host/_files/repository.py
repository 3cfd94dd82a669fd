"""What git knows of a checkout, read from its files: in the store, on the disk or in an archive."""

import posixpath
import re
from bisect import bisect_left
from functools import cached_property
from typing import Final, Protocol

from .git_index import LARGEST_INDEX, IndexEntry, digest, read_index

GIT: Final = b".git"
LARGEST_SETTINGS: Final = 1 << 20  # For a .gitignore, a config and the like.

_SHA256 = re.compile(rb"^[ \t]*objectformat[ \t]*=[ \t]*sha256", re.I | re.M)
_IGNORE_CASE = re.compile(rb"^[ \t]*ignorecase[ \t]*(?:=[ \t]*(?:true|yes|on|1))?\s*$", re.I | re.M)
_MOST_SEARCHES = 100


class Files(Protocol):
    """Files by absolute path. `root` is as far up as a search for a repository goes."""

    root: bytes

    def read(self, path: bytes, limit: int = LARGEST_SETTINGS) -> bytes | None:
        """The start of a regular file, or None if there is none."""

    def user_excludes(self, top: bytes) -> bytes:
        """The patterns that the user ignores in every repository, as they apply to this one."""

    def bad_index(self, path: bytes, reason: str) -> None:
        """Raise, or return to go on as if git tracked nothing."""


class Repository:
    """A checkout at `top`. A linked worktree's `git_dir` is not the `common_dir` of its objects."""

    def __init__(self, files: Files, top: bytes, git_dir: bytes) -> None:
        self._files = files
        self.top = top
        self.git_dir = git_dir
        self.common_dir = pointed_to(git_dir, files.read(git_dir + b"/commondir") or b".")
        self._searches = 0

    @classmethod
    def at(cls, files: Files, top: bytes) -> "Repository | None":
        """The repository whose `.git`, a directory or a file that names one, is in `top`."""
        git_dir = posixpath.join(top, GIT)
        if (pointer := files.read(git_dir)) and pointer.startswith(b"gitdir: "):
            git_dir = pointed_to(top, pointer.removeprefix(b"gitdir: "))
        return None if files.read(git_dir + b"/HEAD", 0) is None else cls(files, top, git_dir)

    @classmethod
    def around(cls, files: Files, path: bytes) -> "Repository | None":
        """The nearest repository at or above a directory."""
        while not (found := cls.at(files, path)) and len(path) > len(files.root):
            path = posixpath.dirname(path)
        return found

    def excludes(self) -> list[bytes]:
        """The texts of the ignore rules from outside the tree, the weaker first."""
        own = self._files.read(self.common_dir + b"/info/exclude")
        return [self._files.user_excludes(self.top), own or b""]

    def config(self) -> bytes:
        return self._files.read(self.common_dir + b"/config") or b""

    @cached_property
    def hash_size(self) -> int:
        return 32 if _SHA256.search(self.config()) else 20

    @cached_property
    def ignores_case(self) -> bool:
        return bool(_IGNORE_CASE.search(self.config()))

    def index(self) -> list[IndexEntry]:
        """ValueError says what is wrong with it."""
        return read_index(self._read, self.hash_size)

    def tracks(self, path: bytes, is_directory: bool) -> bool:
        """Whether git tracks this file or submodule, or anything in this directory."""
        name = path[len(self.top) :].lstrip(b"/")
        if self.ignores_case:
            name = name.lower()
        # Most paths that are asked about are untracked, and a few searches cost less than parsing.
        self._searches += 1
        if self._searches <= _MOST_SEARCHES and self._plain_index and name not in self._plain_index:
            return False
        if self._first_from(name) == name:
            return True
        return is_directory and self._first_from(name + b"/").startswith(name + b"/")

    def _first_from(self, name: bytes) -> bytes:
        position = bisect_left(self._tracked, name)
        return self._tracked[position] if position < len(self._tracked) else b""

    def _read(self, name: bytes) -> bytes | None:
        return self._files.read(self.git_dir + b"/" + name, LARGEST_INDEX)

    @cached_property
    def _plain_index(self) -> bytes:
        """The index, if it is sound and spells out every path."""
        data, size = self._read(b"index") or b"", self.hash_size
        is_plain = data.startswith((b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")) and b"link\0\0" not in data
        if not is_plain or data[-size:] not in (bytes(size), digest(data[:-size], size)):
            return b""
        return data.lower() if self.ignores_case else data

    @cached_property
    def _tracked(self) -> list[bytes]:
        """This costs the size of the repository, so it waits until a rule matches a path."""
        try:
            paths = [entry.path for entry in self.index()]
        except ValueError as error:
            self._files.bad_index(self.git_dir + b"/index", str(error))
            return []
        return sorted(map(bytes.lower, paths) if self.ignores_case else paths)


def is_plain(path: bytes) -> bool:
    """Whether a relative path stays under its top, which is the empty one."""
    return not path or {b"", b".", b".."}.isdisjoint(path.split(b"/"))


def pointed_to(directory: bytes, text: bytes) -> bytes:
    """The path that one of git's one-line files names, which may be relative to `directory`."""
    return posixpath.normpath(posixpath.join(directory, text.rstrip(b"\r\n")))
