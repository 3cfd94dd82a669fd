"""Finds the workspace that `computer init` made for this folder, or for one above it."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from .._common.errors import StoreError

NAME = "workspace.db"
_SEALED = b"made by computer init"


class Project(NamedTuple):
    """A workspace file, and the folder that it shows at /workspace."""

    workspace: str
    checkout: str


def find(start: str) -> Project | None:
    """The nearest. Raises StoreError at one that this user may not have made."""
    for folder in _upwards(start):
        in_git, beside = _in_git(folder), _beside(folder)
        for path in filter(None, (in_git, beside)):
            try:
                owners = {os.lstat(each).st_uid for each in (path, os.path.dirname(path))}
            except OSError:
                continue
            if owners != {os.geteuid()}:
                raise StoreError(f"{path} belongs to another user; to open it, name it with -w")
            # An archive or a clone can bring a `.computer`, but nothing in git's own folder.
            if path == beside and not _is_sealed(path):
                raise StoreError(
                    f"{path} was not made by your `computer init`; to open it, name it with -w"
                )
            return Project(path, folder)
    return None


def choose(start: str) -> Project:
    """Where `init` puts the file: for the repository that `start` is in, or else for `start`."""
    for folder in _upwards(start):
        in_git, beside = _in_git(folder), _beside(folder)
        if in_git and os.path.lexists(in_git):
            return Project(in_git, folder)
        if os.path.lexists(beside) and _is_sealed(beside):
            return Project(beside, folder)
        if in_git:
            return Project(in_git, folder)
    return Project(_beside(start), start)


def prepare(project: Project) -> None:
    """Make the file's folder, so that `find` accepts it and git does not show it."""
    from .._common import trust

    folder = os.path.dirname(project.workspace)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if project.workspace == _beside(project.checkout):
        for name, content in (".gitignore", b"*\n"), ("seal", trust.sign(_SEALED)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))  # It may be a link that came with the folder.
            with open(os.path.join(folder, name), "xb") as file:
                file.write(content)


def _upwards(folder: str) -> Iterator[str]:
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def _in_git(folder: str) -> str | None:
    git = os.path.join(folder, ".git")
    if os.path.isfile(git):  # A linked worktree or a submodule, whose own folder is elsewhere.
        with contextlib.suppress(OSError), open(git, "rb") as file:
            pointer = os.fsdecode(file.readline(8192)).rstrip("\r\n")
            git = os.path.normpath(os.path.join(folder, pointer.removeprefix("gitdir: ")))
    return os.path.join(git, "computer", NAME) if os.path.exists(f"{git}/HEAD") else None


def _beside(folder: str) -> str:
    return os.path.join(folder, ".computer", NAME)


def _is_sealed(path: str) -> bool:
    from .._common import trust

    with contextlib.suppress(OSError), open(f"{os.path.dirname(path)}/seal", "rb") as file:
        return trust.is_signed(_SEALED, file.read(64))
    return False
