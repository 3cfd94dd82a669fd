"""The paths of ephemeral folders, in their one spelling: `/workspace/target`, or `~/.cache`."""

import os
import posixpath
from collections.abc import Iterable

from computer_protocol import limits

from .options import typed
from .root import ROOT_PATH

HOME_PATH = "/home/agent"


def ephemeral_path(given: str | os.PathLike[str]) -> str:
    """A relative one starts at /workspace. Raises ValueError if it cannot be ephemeral."""
    text = os.fspath(typed(given, "an ephemeral path", str | os.PathLike, "a string"))
    path = posixpath.normpath(in_tree(text))
    if "*" in path:
        problem = "it is a pattern, so name each folder"
    elif "\0" in path or any(len(n) > limits.MAX_NAME for n in os.fsencode(path).split(b"/")):
        problem = "no file can have that name"
    elif path in (ROOT_PATH, HOME_PATH):
        problem = f"name a folder inside {path}, and not all of it"
    elif path.startswith(f"{ROOT_PATH}/"):
        return path
    elif path.startswith(f"{HOME_PATH}/"):
        return f"~{path.removeprefix(HOME_PATH)}"
    else:
        problem = f"it is outside {ROOT_PATH} and the home, where nothing is stored anyway"
    raise ValueError(f"{text[:300]!r} cannot be ephemeral: {problem}")


def ephemeral_paths(given: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    return tuple(sorted(set(map(ephemeral_path, typed(given, "ephemeral", Iterable, "a list")))))


def in_tree(path: str) -> str:
    """As an absolute path of the whole tree."""
    is_in_home = f"{path}/".startswith("~/")
    return HOME_PATH + path[1:] if is_in_home else posixpath.join(ROOT_PATH, path)
