"""The one rule for what is generated, and so not worth reading, diffing or pulling.

Generated are `.git`, what git ignores, and folders that say so themselves: `node_modules`,
`__pycache__` and any that holds a `pyvenv.cfg`, a `CACHEDIR.TAG` or a `conda-meta/history`. What
git tracks never is, and a database's journal is generated if and only if the database is.
To someone who looks at /workspace, so is all that lies outside it, such as the home.
The rule reads only the directories above the paths that it is asked about, and git's index only
once one of those paths would otherwise be generated.
"""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Final

from computer_protocol.tree import NO_NODE, ROOT, WORKSPACE, Kind, Node, NodeId

from .._common.root import HOME_DIR, WORKSPACE_DIR, is_within
from .._store import chunks
from .._store.diff import Delta
from .._store.view import View
from .ignore import GITIGNORE, Ignore, Rules
from .repository import GIT, LARGEST_SETTINGS, Repository
from .walk import GeneratedHandler, Selector

_NAMES: Final = (b"node_modules", b"__pycache__")
_MARKERS: Final = (b"pyvenv.cfg", b"CACHEDIR.TAG", b"conda-meta/history")
# What the rules look for in every directory, and seldom find.
_SOUGHT: Final = (GIT, GITIGNORE, *(each.partition(b"/")[0] for each in _MARKERS))
_REMEMBERED = 256


class StoredFiles:
    """One revision's files, by the paths that commands know them by. No link is followed."""

    def __init__(self, view: View) -> None:
        self.root = WORKSPACE_DIR if view.confined else b"/"
        self._top, self._top_id = (WORKSPACE_DIR, WORKSPACE) if view.confined else (b"", ROOT)
        self._view = view
        self._directories: dict[bytes, NodeId] = {}
        self._sought_in = lru_cache(_REMEMBERED)(partial(view.may_have, names=_SOUGHT))

    def node(self, path: bytes) -> Node | None:
        directory, _, name = path.rpartition(b"/")
        parent = self._directory(directory)
        child = parent and self._child(parent, name)
        return self._view.node(child) if child else None

    def read(self, path: bytes, limit: int = LARGEST_SETTINGS) -> bytes | None:
        if (node := self.node(path)) is None or node.kind is not Kind.FILE:
            return None
        return chunks.read_node(self._view.db, node, 0, limit) if limit else b""

    def user_excludes(self, top: bytes) -> bytes:
        return b""

    def bad_index(self, path: bytes, reason: str) -> None:
        """A command may be halfway through writing it, and a search should still answer."""

    def _child(self, parent: NodeId, name: bytes) -> NodeId:
        if name in _SOUGHT and name not in self._sought_in(parent):
            return NO_NODE
        return self._view.child(parent, name)

    def _directory(self, path: bytes) -> NodeId:
        missing = []
        while path != self._top and path not in self._directories:
            if not path:
                return NO_NODE
            path, _, name = path.rpartition(b"/")
            missing.append(name)
        found = self._directories.get(path, self._top_id)
        for name in reversed(missing):
            if not found:
                break
            if len(self._directories) >= _REMEMBERED:
                self._directories.clear()
            path += b"/" + name
            found = self._directories[path] = self._child(found, name)
        return found


class _Source(Ignore):
    """Selects what is not generated."""

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Ignore | None]":
        if name == GIT:
            return False, None
        return super().select(name, is_directory) if self.files else (True, self)

    def _disowns(self, directory: bytes) -> bool:
        assert self.files
        if posixpath.basename(directory) in _NAMES:
            return True
        is_marked = any(self.files.read(directory + b"/" + m, 0) is not None for m in _MARKERS)
        return is_marked and not Repository.at(self.files, directory)  # As after `venv .`


class Generated:
    """The rule for one revision, to use on the thread that reads it.

    Paths are those of a diff: from the root, each name after a slash. `top` is the path that the
    user asked about. If that is itself generated, then nothing in it is but a `.git`.
    """

    def __init__(self, view: View, top: bytes = WORKSPACE_DIR) -> None:
        files = StoredFiles(view)
        repository = Repository.around(files, top)
        start = repository.top if repository else files.root
        self._top = top
        self._rules = _Source(Rules(), files).descend(start, top) or _Source(Rules())
        # A directory's rules or, if it is generated, the path of the outermost one that is.
        self._directories: dict[bytes, Ignore | bytes] = {top: self._rules}

    def root_of(self, path: bytes, is_directory: bool) -> bytes | None:
        """None for source. Else the outermost generated folder, with a last slash, or the file."""
        if not path.startswith(self._top + b"/"):
            return None if is_within(path, WORKSPACE_DIR) else outer_root(path, is_directory)
        if is_directory:
            found = self._in(path)
            return found if isinstance(found, bytes) else None
        directory, _, name = path.rpartition(b"/")
        if isinstance(found := self._in(directory), bytes):
            return found
        return None if found.select(name, False)[0] else path

    def without(self, selector: Selector, left_out: list[bytes]) -> Selector:
        """Narrow the selector of a walk from `top`. What it loses is noted as `root_of` would."""
        return _Narrowed(selector, self._rules, self._top, left_out)

    def _in(self, directory: bytes) -> Ignore | bytes:
        missing = []
        while directory not in self._directories:
            directory, _, name = directory.rpartition(b"/")
            missing.append(name)
        found = self._directories[directory]
        for name in reversed(missing):
            if isinstance(found, bytes):
                break
            directory += b"/" + name
            found = self._directories[directory] = found.select(name, True)[1] or directory + b"/"
        return found


@dataclass(frozen=True)
class _Narrowed:
    selector: Selector
    source: Ignore
    path: bytes
    left_out: list[bytes]

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Selector | None]":
        wanted, inner = self.selector.select(name, is_directory)
        if not (wanted or inner):
            return False, None
        path = self.path + b"/" + name
        _, source = self.source.select(name, is_directory)
        if source is None:
            self.left_out.append(path + b"/" if is_directory else path)
            return False, None
        return wanted, _Narrowed(inner, source, path, self.left_out) if inner else None


def outer_root(path: bytes, is_directory: bool) -> bytes:
    """What a path outside /workspace is folded into: a name in the home, or else in the root."""
    above = HOME_DIR if is_within(path, HOME_DIR) else b""
    path += b"/" if is_directory else b""
    return path[: path.find(b"/", len(above) + 1) + 1] or path


def source_only(
    before: View, after: View, top: bytes, left_out: list[bytes]
) -> Callable[[Delta], bool]:
    """A filter for changes. One is generated only if it is so in each revision that has it."""
    rules = Generated(before, top), Generated(after, top)

    def is_source(delta: Delta) -> bool:
        for rule, version in zip(rules, (delta.old, delta.new), strict=True):
            if version:
                root = rule.root_of(version.path, version.node.kind is Kind.DIRECTORY)
                if root is None:
                    return True
        assert root
        left_out.append(root)
        return False

    return is_source


def report(left_out: list[bytes], handler: GeneratedHandler | None) -> None:
    """Hand the paths that have gathered to the caller's `on_generated`, and forget them."""
    if handler:
        for path in left_out:
            handler(os.fsdecode(path))
    left_out.clear()
