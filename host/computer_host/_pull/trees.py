"""The three trees of a pull, as the merge wants them.

The base and the workspace's side hold only the paths that differ, and the directories above them.
The local side is read from the disk as it is asked for. A local file has no identity but its path,
so it takes the id of what the base has there.
"""

import os
import stat
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from computer_protocol.tree import ROOT, Kind, Node, Place

from .._history.stored import StoredContents
from .._merge.inputs import Touched
from .._store.checkouts import Stamp
from .._store.view import EntryVersion, Transaction
from .._transfer.common import OwnFiles
from .._transfer.download import WITHOUT_SETID
from .differences import Differences
from .folder import STAGING, Folder, is_directory, names_git, stamp

_LOCAL = b"local file "
_UNREADABLE = 1 << 62  # As the size of a FIFO, a device or the like, which then matches nothing.
_TOP = Node(ROOT, Kind.DIRECTORY, 0o755, 0, 0, b"", 2)


class Ids:
    """One id for each path's file, and another for its directory."""

    def __init__(self) -> None:
        self.paths = {ROOT: b""}
        self._ids = {(b"", True): ROOT}
        self._next = count(ROOT + 1)

    def of(self, path: bytes, is_directory: bool) -> int:
        if (path, is_directory) not in self._ids:
            node_id = self._ids[path, is_directory] = self.unused()
            self.paths[node_id] = path
        return self._ids[path, is_directory]

    def unused(self) -> int:
        return next(self._next)

    def place(self, path: bytes) -> Place:
        directory, _, name = path.rpartition(b"/")
        return self.of(directory, True), name


class SparseTree:
    def __init__(self, ids: Ids) -> None:
        self.paths: dict[int, bytes] = {}
        self.entries: dict[Place, int] = {}
        self._ids = ids
        self._nodes = {ROOT: _TOP}

    def add(self, path: bytes, node: Node, node_id: int = 0) -> None:
        node_id = node_id or self._ids.of(path, node.kind is Kind.DIRECTORY)
        self._nodes[node_id] = replace(node, id=node_id, mode=node.mode & WITHOUT_SETID, links=1)
        self.entries[self._ids.place(path)], self.paths[node_id] = node_id, path

    def node(self, node_id: int) -> Node | None:
        return self._nodes.get(node_id)

    def child(self, parent: int, name: bytes) -> int:
        return self.entries.get((parent, name), 0)

    def children(self, parent: int) -> dict[bytes, int]:
        return {name: node_id for (at, name), node_id in self.entries.items() if at == parent}

    def places(self, node_id: int) -> list[Place]:
        return [self._ids.place(self.paths[node_id])] if node_id in self.paths else []


def sparse_trees(differences: Differences, ids: Ids) -> tuple[SparseTree, SparseTree]:
    """The base, and the workspace's side."""
    changed = differences.changed
    base, theirs = SparseTree(ids), SparseTree(ids)
    # A file that has left one path for another takes that path's id with it.
    departed: dict[int, list[bytes]] = {}
    for path, (was, now) in changed.items():
        if was.node and not (now and now.id == was.node.id):
            departed.setdefault(was.node.id, []).append(path)
    for path, (was, now) in changed.items():
        if was.node:
            base.add(path, was.node)
        if now and (now.kind is Kind.DIRECTORY or (was.node and was.node.id == now.id)):
            theirs.add(path, now)
        elif now:
            origins = departed.get(now.id)
            theirs.add(path, now, ids.of(origins.pop(), False) if origins else ids.unused())
    for tree in base, theirs:
        for path in list(tree.paths.values()):
            while (path := path.rpartition(b"/")[0]) and not tree.node(ids.of(path, True)):
                node = differences.now.node(path)
                directory = node if node and node.kind is Kind.DIRECTORY else _TOP
                tree.add(path, directory)
                if path not in changed:
                    (theirs if tree is base else base).add(path, directory)
    return base, theirs


class LocalTree:
    """`stamps` has what each path was like when it was looked at."""

    def __init__(self, folder: Folder, ids: Ids, differences: Differences) -> None:
        self.stamps: dict[bytes, Stamp | None] = {}
        self._folder, self._ids, self._differences = folder, ids, differences
        self._nodes: dict[bytes, Node | None] = {b"": _TOP}
        self._own = OwnFiles()
        self._leaving = {
            _folded(path): path for path, (_, now) in differences.changed.items() if not now
        }

    def at(self, path: bytes) -> Node | None:
        if path not in self._nodes:
            status = None if self._is_other_spelling(path) else self._folder.status(path)
            self.stamps[path] = stamp(status)
            self._nodes[path] = status and self._node_of(path, status)
        return self._nodes[path]

    def node(self, node_id: int) -> Node | None:
        node = self.at(self._ids.paths[node_id]) if node_id in self._ids.paths else None
        return node if node and node.id == node_id else None

    def child(self, parent: int, name: bytes) -> int:
        node = self.at(os.path.join(self._ids.paths[parent], name)) if self.node(parent) else None
        return node.id if node else 0

    def children(self, parent: int) -> dict[bytes, int]:
        names = self._folder.names(self._ids.paths[parent]) if self.node(parent) else []
        return {name: child for name in names if (child := self.child(parent, name))}

    def places(self, node_id: int) -> list[Place]:
        return [self._ids.place(self._ids.paths[node_id])] if self.node(node_id) else []

    def last_node(self, node_id: int) -> Node | None:
        return self.node(node_id)

    def entry_versions(self, node_id: int) -> list[EntryVersion]:
        return []

    def alias(self, node_id: int) -> int:
        return 0

    def touched(self) -> Touched:
        """This walks the folder for new files, so the merge asks only when it misses an old one."""
        differences = self._differences
        places = set(map(self._ids.place, differences.changed))
        todo = [b""]
        for directory in todo:
            for name in self._folder.names(directory):
                path = os.path.join(directory, name)
                inside = is_directory(self._folder.status(path))
                if names_git(name) or name == STAGING or self._folder.is_in_repository(path):
                    continue
                if differences.now.generated_root(path, inside):
                    continue
                if inside:
                    todo.append(path)
                elif not differences.base_of(path).node:
                    places.add(self._ids.place(path))
        return Touched(set(), places)

    def _node_of(self, path: bytes, status: os.stat_result) -> Node:
        kind, size, content = Kind.FILE, status.st_size, _LOCAL + path
        if stat.S_ISDIR(status.st_mode):
            kind, size, content = Kind.DIRECTORY, 0, b""
        elif stat.S_ISLNK(status.st_mode):
            content = self._folder.link_target(path)
            kind, size = Kind.SYMLINK, len(content)
        elif not stat.S_ISREG(status.st_mode) or status in self._own:
            size = _UNREADABLE
        node_id = self._ids.of(path, kind is Kind.DIRECTORY)
        return Node(
            node_id, kind, stat.S_IMODE(status.st_mode), status.st_mtime_ns, size, content, 1
        )

    def _is_other_spelling(self, path: bytes) -> bool:
        """Whether a disk that ignores case would find, under this path, one that is moving away."""
        directory, _, name = path.rpartition(b"/")
        if self._leaving.get(_folded(path), path) == path:
            return False
        return not self.at(directory) or name not in self._folder.names(directory)


class PullContents(StoredContents):
    def __init__(self, db: Transaction, folder: Folder) -> None:
        super().__init__(db)
        self._folder = folder

    def blocks(self, node: Node) -> Iterator[bytes]:
        path = local_path(node)
        return super().blocks(node) if path is None else self._folder.blocks(path)


def local_path(node: Node) -> bytes | None:
    """The local file that has this node's bytes, unless the store has them."""
    is_local = node.kind is Kind.FILE and node.content.startswith(_LOCAL)
    return node.content[len(_LOCAL) :] if is_local else None


def _folded(path: bytes) -> str:
    return os.fsdecode(path).casefold()
