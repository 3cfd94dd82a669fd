"""The two sides of a pull or a push, and their files' bytes, as the merge wants them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator

from computer_protocol import content, units
from computer_protocol.chunking import expand
from computer_protocol.tree import NO_NODE, Node

from .._files.repository import GIT
from .._history.stored import StoredContents
from .._merge.paths import PathTree, Step
from .._store import checkouts
from .._store.checkout_records import Checkout, Stamp
from .._store.view import Transaction
from .differences import Bases, Differences
from .folder import STAGING, Folder, folded, is_directory, local_path, names_git, stamp


class LocalTree(PathTree):
    """`stamps` has what each path was like when it was looked at."""

    def __init__(self, folder: Folder, differences: Differences, leaving: Iterable[bytes]) -> None:
        super().__init__()
        self.stamps: dict[bytes, Stamp | None] = {}
        self._folder, self._differences = folder, differences
        self._leaving = {folded(path): path for path in leaving}

    def read(self, path: bytes) -> Node | None:
        status = None if self._is_other_spelling(path) else self._folder.status(path)
        self.stamps[path] = stamp(status)
        return status and self._folder.node(path, status)

    def names(self, directory: bytes) -> list[bytes]:
        return self._folder.names(directory)

    def added(self) -> Iterator[bytes]:
        todo = [b""]
        for directory in todo:
            for name in self._folder.names(directory):
                path = os.path.join(directory, name)
                inside = is_directory(self._folder.status(path))
                if names_git(name) or name == STAGING or self._folder.is_in_repository(path):
                    continue
                if self._differences.now.generated_root(path, inside):
                    continue
                if inside:
                    todo.append(path)
                elif not self._differences.bases.of(path).node:
                    yield path

    def _is_other_spelling(self, path: bytes) -> bool:
        """Whether a disk that ignores case would find, under this path, one that is moving away."""
        directory, _, name = path.rpartition(b"/")
        if self._leaving.get(folded(path), path) == path:
            return False
        return not self.at(directory) or name not in self._folder.names(directory)


class StoredTree(PathTree):
    """The workspace's directory, as the side that a push changes.

    It hides the `.git` of repositories that are `leaving`, which would keep their folders there.
    """

    def __init__(self, differences: Differences, leaving: Collection[bytes]) -> None:
        super().__init__()
        self._differences, self._leaving = differences, leaving

    def read(self, path: bytes) -> Node | None:
        return self._differences.now.node(path)

    def names(self, directory: bytes) -> Iterable[bytes]:
        names = self._differences.now.listing(directory).keys()
        return names - {GIT} if directory in self._leaving else names

    def added(self) -> list[bytes]:
        return [path for path, (base, _) in self._differences.changed.items() if not base.node]


class PullContents(StoredContents):
    """Also reads the folder's files, and the checkout's own copies."""

    def __init__(self, db: Transaction, folder: Folder, checkout: Checkout) -> None:
        super().__init__(db)
        self._folder, self._checkout = folder, checkout

    def blocks(self, node: Node) -> Iterator[bytes]:
        if (path := local_path(node)) is not None:
            yield from self._folder.blocks(path)
            return
        for extent in content.extents(node.content):
            if own := checkouts.own_chunk(self._db, self._checkout, extent[0]):
                yield expand(own)
            else:
                yield from super().blocks(
                    Node(NO_NODE, node.kind, 0, 0, 0, content.pack([extent]), 1)
                )

    def supply(self, file: Node) -> None:
        """Put in `added` those of a file's chunks that only this checkout has."""
        for chunk_hash, _ in content.extents(file.content):
            if own := checkouts.own_chunk(self._db, self._checkout, chunk_hash):
                self.added[chunk_hash] = own


def with_whole_units(steps: dict[bytes, Step], bases: Bases) -> dict[bytes, Step]:
    """Add the unchanged files of each database that changes, so that the merge sees all of it."""

    def holds(directory: bytes) -> Callable[[bytes], bool]:
        def test(name: bytes) -> bool:
            path = os.path.join(directory, name)
            return path in steps or bases.tree.node(path) is not None

        return test

    members: set[bytes] = set()
    directories: set[bytes] = set()
    for path in steps:
        main = units.main_of(path)
        was = steps.get(main) or Step(bases.of(main).node, None)
        if any(node and units.may_be_database(main, node.size) for node in was):
            members.update([main, *units.companions(main)])
        while path and (path := os.path.dirname(path)) not in directories:
            directories.add(path)
            kind = units.folder_kind(os.path.basename(path), holds(path))
            if kind and kind.label == "database":
                members.update(bases.tree.under(path))
    unchanged = {path: bases.of(path).node for path in members - steps.keys()}
    return {path: Step(node, node) for path, node in unchanged.items() if node} | steps
