"""Ephemeral folders' paths, in their one spelling: `/workspace/target`, `~/.cache` or `/opt/a`."""

import os
import posixpath
from collections.abc import Iterable

from computer_protocol import limits
from computer_protocol.units import PACKAGE_FOLDERS

from .options import typed
from .root import HOME_DIR, WORKSPACE_DIR, expanded, is_within, spelled


def ephemeral_path(given: str | os.PathLike[str]) -> str:
    """A relative one starts at /workspace. Raises ValueError if it cannot be ephemeral."""
    text = os.fspath(typed(given, "an ephemeral path", str | os.PathLike, "a string"))
    path = posixpath.normpath(posixpath.join(WORKSPACE_DIR, expanded(text))).replace(b"//", b"/")
    if b"*" in path:
        problem = "it is a pattern, so name each folder"
    elif 0 in path or max(map(len, path.split(b"/"))) > limits.MAX_NAME:
        problem = "no file can have that name"
    elif path in (b"/", b"/home", WORKSPACE_DIR, HOME_DIR):
        problem = f"name a folder inside {spelled(path)}, and not all of it"
    elif path.startswith(WORKSPACE_DIR) and not is_within(path, WORKSPACE_DIR):
        problem = "it is outside /workspace, though it starts like that"
    elif any(is_within(path, each) or is_within(each, path) for each in PACKAGE_FOLDERS):
        problem = "a system has its list of packages there, which must last as their files do"
    else:
        return spelled(path)
    raise ValueError(f"{text[:300]!r} cannot be ephemeral: {problem}")


def ephemeral_paths(given: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    return tuple(sorted(set(map(ephemeral_path, typed(given, "ephemeral", Iterable, "a list")))))
