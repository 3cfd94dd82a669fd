"""What a directory of the workspace has changed since a checkout was last in step with it.

A local folder knows paths and not nodes, so this goes by path: moving a directory changes every
path in it. Paths are relative to the directory.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from computer_protocol.tree import NO_NODE, Kind, Node, Revision

from .._common.root import WORKSPACE_DIR, is_within
from .._files.generated import Generated
from .._merge.paths import is_change
from .._store.checkout_records import Base, Checkout, Point
from .._store.diff import deltas
from .._store.view import Transaction, View

# A change to one of these can turn a generated file into source.
_RULES = (b".gitignore", b"pyvenv.cfg", b"CACHEDIR.TAG", b".git/index", b".git/info/exclude")


class Difference(NamedTuple):
    base: Base
    node: Node | None


class Subtree:
    """The files under a point. With no point, there are none."""

    def __init__(self, db: Transaction, point: Point | None) -> None:
        self.point = point or Point(Revision(0), NO_NODE, b"")
        self.view = View(db, self.point.revision)
        self._rule = Generated(self.view, point.absolute) if point else None
        self._directories = {b"": self.point.directory}

    def node(self, path: bytes) -> Node | None:
        if not path:
            return self.view.node(self.point.directory)
        directory, _, name = path.rpartition(b"/")
        missing = []
        while directory not in self._directories:
            missing.append(directory)
            directory = directory.rpartition(b"/")[0]
        parent = self._directories[directory]
        for each in reversed(missing):
            parent = parent and self.view.child(parent, each.rpartition(b"/")[2])
            self._directories[each] = parent
        child = parent and self.view.child(parent, name)
        return self.view.node(child) if child else None

    def listing(self, path: bytes) -> dict[bytes, Node]:
        node = self.node(path)
        return dict(self.view.listing(node.id)) if node and node.kind is Kind.DIRECTORY else {}

    def generated_root(self, path: bytes, is_directory: bool) -> bytes | None:
        rule = self._rule
        return rule.root_of(self.point.absolute + b"/" + path, is_directory) if rule else None

    def is_unstored(self, path: bytes, ephemeral: Sequence[str]) -> bool:
        """Whether it is missing from an ephemeral folder, where that does not mean deleted."""
        whole = self.point.absolute + b"/" + path
        return any(is_within(whole, os.fsencode(e)) for e in ephemeral) and not self.node(path)

    def relative(self, path: bytes) -> bytes | None:
        top = self.point.absolute + b"/"
        return path[len(top) :] if path.startswith(top) else None

    def under(self, path: bytes) -> list[bytes]:
        return [each for each, _ in self.view.walk(path, self.node(path))][1:]


class Bases:
    """The version of each path that the workspace and a checkout last both had."""

    def __init__(self, db: Transaction, checkout: Checkout) -> None:
        self.checkout = checkout
        self.tree = Subtree(db, checkout.base)
        self.generated_tree = Subtree(db, checkout.generated_base)
        self.has_lagged = checkout.generated_base != checkout.base

    def of(self, path: bytes) -> Base:
        if path in self.checkout.behind:
            return self.checkout.behind[path]
        if path in self.checkout.absent:
            return Base()
        tree, node = self.tree, self.tree.node(path)
        if self.has_lagged and self.generated_root(path, node or self.generated_tree.node(path)):
            tree, node = self.generated_tree, self.generated_tree.node(path)
        return Base(node, tree.point.revision)

    def generated_root(
        self, path: bytes, was: Node | None, later: tuple[Subtree, Node | None] | None = None
    ) -> bytes | None:
        """A path is generated only if it is so in the base and `later`, where those have it."""
        root = None
        for tree, node in filter(None, [(self.tree, was), later]):
            if node and not (root := tree.generated_root(path, node.kind is Kind.DIRECTORY)):
                return None
        # The copy of a repository's subfolder has no index to say what is tracked though ignored.
        if root and self.checkout.all_source and self.generated_tree.node(path):
            return root if root.endswith((b"/.git/", b"/node_modules/", b"/__pycache__/")) else None
        return root


class Differences:
    """`changed` has each path that differs, and `left_out` a root for each generated one.

    `waiting` has the generated paths that have bases of their own, which must not be forgotten.
    """

    def __init__(self, db: Transaction, checkout: Checkout, now: Point, generated: bool) -> None:
        self.bases = bases = Bases(db, checkout)
        self.now = Subtree(db, now)
        self.changed: dict[bytes, Difference] = {}
        self.left_out: list[bytes] = []
        self.waiting: dict[bytes, Base] = {}
        recent = paths_between(db, bases.tree, self.now)
        older: set[bytes] = set()
        if bases.has_lagged and (generated or any(path.endswith(_RULES) for path in recent)):
            older = paths_between(db, bases.generated_tree, self.now)
        for path in sorted(recent | older | checkout.behind.keys()):
            base, node = bases.of(path), self.now.node(path)
            was = bases.tree.node(path) if path in recent else base.node
            root = bases.generated_root(path, was, (self.now, node))
            if root and (not generated or b".git" in path.split(b"/")):
                self.left_out += [root] if path in recent else []
                if path in checkout.behind:
                    self.waiting[path] = base
            elif is_change(base.node, node):
                self.changed[path] = Difference(base, node)


def paths_between(db: Transaction, old: Subtree, new: Subtree) -> set[bytes]:
    if old.point.directory != new.point.directory:
        return {path for tree in (old, new) for path in tree.under(b"")}
    found = set()
    for kind, was, now in deltas(db, old.point.revision, new.point.revision, WORKSPACE_DIR):
        for tree, version in (old, was), (new, now):
            if version and (path := tree.relative(version.path)):
                found.add(path)
                if kind == "renamed" and version.node.kind is Kind.DIRECTORY:
                    found.update(tree.under(path))
    return found
