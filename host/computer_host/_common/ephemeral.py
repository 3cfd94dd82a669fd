"""The paths of ephemeral folders, in their one spelling: `/workspace/target`, or `~/.cache`."""

import os
import posixpath
from collections.abc import Iterable

from computer_protocol import limits

from .options import typed
from .root import HOME_DIR, ROOT_PATH, WORKSPACE_DIR, expanded, is_within, spelled


def ephemeral_path(given: str | os.PathLike[str]) -> str:
    """A relative one starts at /workspace. Raises ValueError if it cannot be ephemeral."""
    text = os.fspath(typed(given, "an ephemeral path", str | os.PathLike, "a string"))
    path = posixpath.normpath(posixpath.join(WORKSPACE_DIR, expanded(text)))
    if b"*" in path:
        problem = "it is a pattern, so name each folder"
    elif 0 in path or max(map(len, path.split(b"/"))) > limits.MAX_NAME:
        problem = "no file can have that name"
    elif path in (WORKSPACE_DIR, HOME_DIR):
        problem = f"name a folder inside {spelled(path)}, and not all of it"
    elif is_within(path, WORKSPACE_DIR) or is_within(path, HOME_DIR):
        return spelled(path)
    else:
        problem = f"it is outside {ROOT_PATH} and the home, where nothing is stored anyway"
    raise ValueError(f"{text[:300]!r} cannot be ephemeral: {problem}")


def ephemeral_paths(given: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    return tuple(sorted(set(map(ephemeral_path, typed(given, "ephemeral", Iterable, "a list")))))
