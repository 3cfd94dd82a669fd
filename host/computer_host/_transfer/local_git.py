"""Reads a local checkout's git files, and decides how each `.git` in it can work in the workspace.

A `.git` directory is copied as it is. In a linked worktree or a submodule, `.git` is a file that
names a directory elsewhere. If that name would lead nowhere from the copy, the copy gets a `.git`
directory of its own, put together from the parts that git would read.
"""

import contextlib
import errno
import os
import re
import stat
import subprocess
from collections.abc import Iterator
from typing import Final, NamedTuple

from .._common.root import is_within
from .._files.git_index import LARGEST_INDEX
from .._files.ignore import GITIGNORE
from .._files.paths import fail
from .._files.repository import GIT, LARGEST_SETTINGS, Repository, pointed_to
from .._git.local import LocalRepository
from .common import OwnFiles
from .git_settings import GitSettings, named_worktree, standing_alone, user_file

# What worktrees share, as ignore patterns that leave out the rest: `man gitrepository-layout`.
_SHARED: Final = (
    "/*",
    *("!/objects", "!/refs", "!/packed-refs", "!/logs", "!/shallow", "!/config", "!/info"),
    *("!/hooks", "!/branches", "!/remotes", "!/rr-cache", "!/common", "!/lfs"),
    *("/info/sparse-checkout", "/logs/HEAD"),
    *(
        f"{logs}/refs/{own}"
        for logs in ("", "/logs")
        for own in ("bisect", "rewritten", "worktree")
    ),
)
_TIES: Final = ("/commondir", "/gitdir", "/locked", "/modules", "/worktrees")

_PACKED = re.compile(rb"^([0-9a-f]+) (refs/(?:heads|remotes)/.+)$", re.M)
_PARTIAL = re.compile(rb"^[ \t]*(promisor[ \t]*=[ \t]*true|partialclone[ \t]*=)", re.I | re.M)


class UnusableRepositoryError(Exception):
    """A copy of this `.git` would not work. The text says why, and what to do."""


class GitDirectory(NamedTuple):
    """A local directory to copy as `.git`, less what the patterns match."""

    path: bytes
    left_out: tuple[str, ...]


class LocalFiles:
    root = b"/"

    def __init__(self) -> None:
        self._own = OwnFiles()

    def read(self, path: bytes, limit: int = LARGEST_SETTINGS) -> bytes | None:
        try:
            status = os.stat(path, follow_symlinks=os.path.basename(path) != GITIGNORE)  # As git.
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode) or status in self._own:
            return None
        with open(path, "rb") as file:
            return file.read(min(limit, status.st_size))

    def user_excludes(self, top: bytes) -> bytes:
        # Only git knows all the places that a setting may come from. `config` runs no hook.
        asking = [b"git", b"-C", top, b"config", b"--path", b"--get", b"core.excludesFile"]
        with contextlib.suppress(FileNotFoundError):
            answer = subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True)
            if answer.returncode == 0:
                return self.read(pointed_to(top, answer.stdout)) or b""
        return self.read(user_file("ignore")) or b""

    def bad_index(self, path: bytes, reason: str) -> None:
        message = f"Cannot tell which files git tracks, because its index is unreadable ({reason})"
        raise fail(errno.EINVAL, os.fsdecode(path), message)


class LocalCheckout:
    """The repositories in one upload of the directory `top`, which has no link in its path."""

    def __init__(self, files: LocalFiles, top: bytes) -> None:
        self._files = files
        self.top = top
        self._left_out: list[bytes] = []
        self.rewritten: dict[bytes, bytes] = {}  # Files to store with other content.
        self.notes: list[str] = []
        self.settings: GitSettings | None = None  # Those of the first repository that is met.
        if (around := Repository.around(files, top)) and around.top != top:
            self.notes.append(
                f"{os.fsdecode(top)} is part of the repository {os.fsdecode(around.top)}, so the "
                "copy has no .git. To use git in the workspace, copy the whole repository."
            )

    def git_directories(self, directory: bytes) -> list[GitDirectory]:
        """What to copy in place of this directory's `.git`. Nothing, if it will do as it is."""
        entry = os.path.join(directory, GIT)
        pointer = self._files.read(entry) or b""
        try:
            if (repository := Repository.at(self._files, directory)) is None:
                if pointer.startswith(b"gitdir: "):
                    raise UnusableRepositoryError("the repository that it names is not there")
                return []
            self.settings = self.settings or GitSettings(self._files, LocalRepository(repository))
            self._check_objects(repository)
            self._note_limits(repository)
            way = pointer.removeprefix(b"gitdir: ")
            if os.path.islink(entry):
                way = os.readlink(entry)
            if self._arrives(directory, way or GIT) and self._is_copied(repository.common_dir):
                return []
            return self._gathered(repository)
        except UnusableRepositoryError:
            self._left_out.append(entry)
            raise

    def only_packed(self, packed_refs: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The branches that have no file of their own, each with what such a file would hold."""
        for target, ref in _PACKED.findall(self._files.read(packed_refs, LARGEST_INDEX) or b""):
            if not os.path.lexists(os.path.join(os.path.dirname(packed_refs), ref)):
                yield ref, target + b"\n"

    def _arrives(self, directory: bytes, way: bytes) -> bool:
        """Whether a path that is written in `directory` leads to the same place in the copy."""
        inside = os.path.relpath(directory, self.top)
        climbs_out = pointed_to(inside, way).split(b"/")[0] == b".."
        return not (os.path.isabs(way) or climbs_out) and self._is_copied(
            pointed_to(directory, way)
        )

    def _is_copied(self, path: bytes) -> bool:
        return is_within(path, self.top.rstrip(b"/")) and not any(
            is_within(path, p) for p in self._left_out
        )

    def _check_objects(self, repository: Repository) -> None:
        objects = repository.common_dir + b"/objects"
        link = os.readlink(objects) if os.path.islink(objects) else None
        if link and not self._arrives(repository.common_dir, link):
            raise UnusableRepositoryError(
                f"its objects are behind the link {os.fsdecode(objects)}. Copy a clone of it"
            )
        alternates = objects + b"/info/alternates"
        for line in (self._files.read(alternates) or b"").splitlines():
            # The lender is not copied: it may hold other projects, which nobody asked to share.
            if line and not line.startswith(b"#") and not self._arrives(objects, line):
                raise UnusableRepositoryError(
                    f"it borrows objects from {os.fsdecode(line)}. To give it its own, run "
                    f"`git repack -a -d` in it and then delete {os.fsdecode(alternates)}"
                )

    def _note_limits(self, repository: Repository) -> None:
        top = os.fsdecode(repository.top)
        if _PARTIAL.search(repository.config()):
            self.notes.append(f"{top} is a partial clone: git needs its remote for old versions.")
        if os.path.isdir(repository.common_dir + b"/lfs"):
            self.notes.append(
                f"{top} uses Git LFS. Unless the sandbox has `git-lfs`, git there shows the large "
                "files as modified. Commits that change them cannot be pulled."
            )

    def _gathered(self, repository: Repository) -> list[GitDirectory]:
        git_dir, common_dir = repository.git_dir, repository.common_dir
        if not self._points_back(repository):
            raise UnusableRepositoryError(
                f"it stands for {os.fsdecode(git_dir)}, which is outside the copy and does not "
                "name this folder as its worktree. Copy a clone of it, or if the worktree was "
                "moved, run `git worktree repair` in it"
            )
        for path in common_dir + b"/config", git_dir + b"/config.worktree":
            if (config := self._files.read(path)) is not None:
                self.rewritten[path] = standing_alone(config)
        if git_dir == common_dir:
            return [GitDirectory(git_dir, _TIES)]
        if os.path.isdir(common_dir + b"/reftable"):
            raise UnusableRepositoryError(
                "it is a linked worktree whose refs are in reftables, which cannot be joined. "
                "Copy the main worktree, or a clone"
            )
        return [GitDirectory(common_dir, _SHARED), GitDirectory(git_dir, _TIES)]

    def _points_back(self, repository: Repository) -> bool:
        """Anyone can write a `.git` file, so it alone may not bring in another repository."""
        git_dir = repository.git_dir
        if git_dir != repository.common_dir:
            if os.path.dirname(git_dir) != repository.common_dir + b"/worktrees":
                return False
            named = self._files.read(git_dir + b"/gitdir") or b""
            back = os.path.dirname(pointed_to(git_dir, named))
        else:
            config = repository.config() + (self._files.read(git_dir + b"/config.worktree") or b"")
            if not (worktree := named_worktree(config)):
                return False
            back = pointed_to(git_dir, worktree)
        return os.path.realpath(back) == repository.top
