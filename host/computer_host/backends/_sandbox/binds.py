"""A path of the host's that shows in the sandbox."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from ..._common.options import typed
from ..._common.root import ROOT_PATH
from ..._files.paths import PathArg

Binds: TypeAlias = Iterable[PathArg] | Mapping[str, str] | Mapping[PathArg, PathArg]


class Bind(NamedTuple):
    source: str
    target: str
    writable: bool = False


def parse_binds(binds: Binds, *, writable: bool) -> list[Bind]:
    name, expected = "writable_binds" if writable else "binds", "a list of paths or a mapping"
    if isinstance(binds, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be {expected}, not the one path {binds!r}")
    typed(binds, name, Iterable, expected)
    parsed = []
    for pair in binds.items() if isinstance(binds, Mapping) else ((each, each) for each in binds):
        source, target = (
            os.fsdecode(typed(path, f"each of {name}", str | bytes | os.PathLike, "a path"))
            for path in pair
        )
        parsed.append(Bind(source, target, writable))
    return parsed


def resolved(source: str, target: str, writable: bool) -> Bind:
    if is_within(target := os.path.abspath(target), ROOT_PATH) or target == "/":
        raise ValueError(f"cannot bind over {target}: use ws.fs.upload for the workspace")
    return Bind(os.path.realpath(source), target, writable)


def in_place(paths: Iterable[str], already: Iterable[Bind] = ()) -> list[Bind]:
    """Read-only binds that show each of these that exists at its own path, once."""
    shown = list(already)
    known = len(shown)
    for path in sorted(set(paths)):
        if not is_shown(path, shown) and os.path.exists(path):
            shown.append(Bind(os.path.realpath(path), path))
    return shown[known:]


def is_shown(path: str, binds: Iterable[Bind]) -> bool:
    return any(is_within(path, bind.target) for bind in binds)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
